// The maximum of each 2x2 window of a matrix, as the op `SamplePool`.
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

using tensorflow::OpKernelContext;
using tensorflow::Tensor;

class PoolKernel : public tensorflow::OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Tensor& image = context->input(0);
    OP_REQUIRES(context, image.dims() == 2, absl::InvalidArgumentError("SamplePool takes a matrix"));
    const int64_t width = image.dim_size(1), rows = image.dim_size(0) / 2, columns = width / 2;
    Tensor* pooled = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, {rows, columns}, &pooled));
    const float* in = static_cast<const float*>(image.data());
    float* out = static_cast<float*>(pooled->data());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        const float* corner = in + 2 * row * width + 2 * column;
        out[row * columns + column] = std::max({corner[0], corner[1], corner[width], corner[width + 1]});
      }
    }
  }
};

REGISTER_OP("SamplePool").Input("image: float").Output("pooled: float");
REGISTER_KERNEL_BUILDER(Name("SamplePool").Device(tensorflow::DEVICE_CPU), PoolKernel);
