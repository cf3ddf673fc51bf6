// The maximum of each 2x2 window of a matrix, as the op `samples::pool`.
#include <ATen/core/Tensor.h>
#include <torch/library.h>

static float window_max(const float* corner, int64_t row_step, int64_t column_step) {
  float top = std::max(corner[0], corner[column_step]);
  float bottom = std::max(corner[row_step], corner[row_step + column_step]);
  return std::max(top, bottom);
}

static at::Tensor pool(const at::Tensor& image) {
  TORCH_CHECK(image.dim() == 2, "pool takes a matrix");
  const int64_t rows = image.size(0) / 2, columns = image.size(1) / 2;
  at::Tensor pooled = image.new_zeros({rows, columns});
  const float* in = image.const_data_ptr<float>();
  float* out = pooled.data_ptr<float>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const float* corner = in + 2 * row * image.stride(0) + 2 * column * image.stride(1);
      out[row * columns + column] = window_max(corner, image.stride(0), image.stride(1));
    }
  }
  return pooled;
}

TORCH_LIBRARY(samples, library) { library.def("pool(Tensor image) -> Tensor"); }
TORCH_LIBRARY_IMPL(samples, CPU, library) { library.impl("pool", pool); }
