// The maximum of each 2x2 window of a matrix. A block computes a row, and a thread an element.
#include <cuda_runtime.h>

__global__ void pool_kernel(const float* in, float* out, int width) {
  const int row = blockIdx.x, column = threadIdx.x;
  const float* corner = in + 2 * row * width + 2 * column;
  out[row * blockDim.x + column] = fmaxf(fmaxf(corner[0], corner[1]), fmaxf(corner[width], corner[width + 1]));
}

// Returns CUDA's error, or null.
extern "C" const char* pool(const float* image, float* pooled, int height, int width) {
  const int rows = height / 2, columns = width / 2;
  float *in = nullptr, *out = nullptr;
  cudaError_t status = cudaMalloc(&in, height * width * sizeof(float));
  if (status == cudaSuccess) status = cudaMalloc(&out, rows * columns * sizeof(float));
  if (status == cudaSuccess) status = cudaMemcpy(in, image, height * width * sizeof(float), cudaMemcpyHostToDevice);
  if (status == cudaSuccess) {
    pool_kernel<<<rows, columns>>>(in, out, width);
    status = cudaGetLastError();
  }
  if (status == cudaSuccess) status = cudaMemcpy(pooled, out, rows * columns * sizeof(float), cudaMemcpyDeviceToHost);
  cudaFree(in);
  cudaFree(out);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
