// Forebay's built-in kernels. After a change, run tools/generate_ptx.py.

typedef unsigned int u32;
typedef unsigned long long u64;

// How many `width`-byte lanes of `bits` are not zero.
__device__ u32 nonzero_lanes(u32 bits, u64 width) {
  if (width == 4) return bits != 0;
  if (width == 2) return (bits << 16 != 0) + (bits >> 16 != 0);
  return __popc(__vcmpne4(bits, 0)) / 8;
}

// Adds to `counter` the number of `width`-byte elements that differ from the one repeated in `word`.
extern "C" __global__ void count_differences(u64* counter, const unsigned char* source, u64 bytes, u64 word,
                                             u64 width) {
  const u64 thread = blockIdx.x * (u64)blockDim.x + threadIdx.x, threads = gridDim.x * (u64)blockDim.x;
  const u64 head = min(bytes, -(u64)source % 16), vectors = (bytes - head) / 16;
  const u32 wanted = (u32)word;
  u64 found = 0;
  for (u64 i = thread; i < vectors; i += threads) {
    const uint4 v = ((const uint4*)(source + head))[i];
    if ((v.x ^ wanted) | (v.y ^ wanted) | (v.z ^ wanted) | (v.w ^ wanted))
      found += nonzero_lanes(v.x ^ wanted, width) + nonzero_lanes(v.y ^ wanted, width) +
               nonzero_lanes(v.z ^ wanted, width) + nonzero_lanes(v.w ^ wanted, width);
  }
  // The ends hold under 32 bytes, so one thread takes each element there.
  const u64 loose = thread * width, offset = loose < head ? loose : loose + vectors * 16;
  if (offset < bytes) {
    u32 bits = 0;
    for (u32 byte = 0; byte < width; byte++) bits |= source[offset + byte] ^ (wanted >> 8 * byte & 255);
    found += bits != 0;
  }
  if (found) atomicAdd(counter, found);
}
