// Prints the milliseconds from the start of main until 1 MiB has been allocated and cleared on the GPU.
// Usage: startup forebay|runtime
#include <cuda_runtime.h>
#include <forebay.h>

#include <chrono>
#include <iostream>
#include <string>

int main(int argc, char** argv) {
  const auto start = std::chrono::steady_clock::now();
  constexpr size_t bytes = 1 << 20;
  void* block;
  if (argc == 2 && std::string(argv[1]) == "forebay") {
    forebay_device* device;
    forebay_stream* stream;
    if (forebay_device_open("cuda", &device) || forebay_stream_create(device, &stream) ||
        forebay_alloc(stream, bytes, &block) || forebay_zero(stream, block, bytes) ||
        forebay_stream_synchronize(stream))
      return 1;
  } else {
    cudaStream_t stream;
    if (cudaStreamCreate(&stream) || cudaMallocAsync(&block, bytes, stream) || cudaMemsetAsync(block, 0, bytes, stream) ||
        cudaStreamSynchronize(stream))
      return 1;
  }
  std::cout << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() << std::endl;
}
