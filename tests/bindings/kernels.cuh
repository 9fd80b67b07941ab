// What the CUDA tests share.
#pragma once

#include <cuda_runtime.h>

#include "check.h"

#define CUDA(call) REQUIRE((call) == cudaSuccess)

struct OwnStream {
  cudaStream_t native;
  OwnStream() { CUDA(cudaStreamCreateWithFlags(&native, cudaStreamNonBlocking)); }
  OwnStream(const OwnStream&) = delete;
  ~OwnStream() { CUDA(cudaStreamDestroy(native)); }
};

static __global__ void add_after_a_pause(int* values, int count, int addend) {
  // Unsigned, so that it also ends if the clock steps back: each multiprocessor has its own.
  for (const unsigned long long start = clock64(); clock64() - start < 40'000'000;) continue;
  for (int index = threadIdx.x; index < count; index += blockDim.x) values[index] += addend;
}

// Queues a kernel that is slow enough for whatever fails to wait for it to get ahead.
inline void add_late(cudaStream_t stream, int* values, int count, int addend) {
  add_after_a_pause<<<1, 1024, 0, stream>>>(values, count, addend);
  CUDA(cudaGetLastError());
}
