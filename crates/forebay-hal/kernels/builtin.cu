// Forebay's built-in kernels. After a change, run tools/generate_ptx.py.
// They also run on wavefronts of 64, so none may rely on 32 threads being in step.

typedef unsigned int u32;
typedef unsigned long long u64;

// How many `width`-byte lanes of `bits` are not zero.
__device__ u32 nonzero_lanes(u32 bits, u64 width) {
  if (width == 4) return bits != 0;
  if (width == 2) return (bits << 16 != 0) + (bits >> 16 != 0);
#ifdef __HIP__
  return (bits << 24 != 0) + ((bits & 0xFF00) != 0) + ((bits & 0xFF0000) != 0) + (bits >> 24 != 0);
#else
  return __popc(__vcmpne4(bits, 0)) / 8;
#endif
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

#ifdef __HIP__
// Sets `count` elements of two or four bytes to the one repeated in `word`.
extern "C" __global__ void fill_elements(void* to, u64 count, u64 word, u64 width) {
  for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += gridDim.x * (u64)blockDim.x) {
    if (width == 4) ((u32*)to)[i] = word;
    else ((unsigned short*)to)[i] = word;
  }
}
#endif

// Shaped copies. The structures below are mirrored in src/gpu/geometry.rs.

const u32 THREADS = 256, MOST_AXES = 16, TILE_BYTES = 16384, MOST_TILE_UNITS = 4096;

// Divides numbers below 2^31 by multiplying.
struct Divisor {
  u32 value, magic, shift;
  __device__ u32 divide(u32 n) const { return (__umulhi(n, magic) + n) >> shift; }
};

struct Axis {
  u64 to, from;  // strides in bytes
  Divisor len;
};

struct Box {
  char* to;
  const char* from;
  u32 count, rank;
  Axis axes[MOST_AXES];  // the fastest first
};

// The two axes that a tile spans: `inner` is the destination's fastest and `across` the source's. Here
// `len` is a whole tile's extent, and the box's first two axes step from tile to tile.
struct Tile {
  Axis inner, across;
  u32 inner_total, across_total;
  u32 inner_axis;  // which of the box's first two steps along `inner`
};

// Each thread copies four units, which keeps enough loads in flight to fill the bus.
template <class To, class From>
__device__ void copy_strided(const Box& box) {
  const u32 first = blockIdx.x * 4 * THREADS + threadIdx.x;
  u32 rest[4];
  u64 to[4] = {}, from[4] = {};
  for (u32 k = 0; k < 4; k++) rest[k] = min(first + k * THREADS, box.count - 1);
#pragma unroll 1
  for (u32 a = 0; a < box.rank; a++) {
    const Axis axis = box.axes[a];
    for (u32 k = 0; k < 4; k++) {
      const u32 outer = axis.len.divide(rest[k]), index = rest[k] - outer * axis.len.value;
      to[k] += index * axis.to, from[k] += index * axis.from, rest[k] = outer;
    }
  }
  From units[4];
  for (u32 k = 0; k < 4; k++) units[k] = *(const From*)(box.from + from[k]);
  for (u32 k = 0; k < 4; k++)
    if (first + k * THREADS < box.count) *(To*)(box.to + to[k]) = To(units[k]);
}

// Each block reads one tile along the source's rows, and writes it along the destination's.
// INNER and ACROSS fix the tile's extents when compiling; zeros leave them to `tile`.
template <class To, class From, u32 INNER, u32 ACROSS>
__device__ void copy_tiled(const Box& box, const Tile& tile) {
  constexpr u32 WIDEST = sizeof(To) > sizeof(From) ? sizeof(To) : sizeof(From);
  constexpr u32 UNITS = TILE_BYTES / WIDEST < MOST_TILE_UNITS ? TILE_BYTES / WIDEST : MOST_TILE_UNITS;
  constexpr u32 AT_ONCE = INNER ? UNITS / THREADS : 4;
  // An odd pitch avoids bank conflicts, and adds half to a tile that is two across.
  __shared__ To held[INNER ? INNER * (ACROSS + 1) : UNITS * 3 / 2];
  const u32 inner = INNER ? INNER : tile.inner.len.value, across = INNER ? ACROSS : tile.across.len.value;
  const u32 pitch = across | 1, units = inner * across;

  char* to = box.to;
  const char* from = box.from;
  u32 rest = blockIdx.x, inner_left = tile.inner_total, across_left = tile.across_total;
#pragma unroll 1
  for (u32 a = 0; a < box.rank; a++) {
    const Axis axis = box.axes[a];
    const u32 outer = axis.len.divide(rest), index = rest - outer * axis.len.value;
    to += index * axis.to, from += index * axis.from, rest = outer;
    if (a == tile.inner_axis) inner_left = min(inner, inner_left - index * inner);
    if (a == 1 - tile.inner_axis) across_left = min(across, across_left - index * across);
  }

#pragma unroll 1
  for (u32 done = 0; done < units; done += AT_ONCE * THREADS) {
    From loaded[AT_ONCE];
    u32 places[AT_ONCE];
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++) {
      const u32 n = done + k * THREADS + threadIdx.x;
      const u32 i = INNER ? n / across : tile.across.len.divide(n), j = n - i * across;
      places[k] = i < inner_left && j < across_left ? i * pitch + j : ~0u;
      if (places[k] != ~0u) loaded[k] = *(const From*)(from + i * tile.inner.from + j * tile.across.from);
    }
#pragma unroll
    for (u32 k = 0; k < AT_ONCE; k++)
      if (places[k] != ~0u) held[places[k]] = To(loaded[k]);
  }
  __syncthreads();
#pragma unroll 4
  for (u32 done = 0; done < units; done += THREADS) {
    const u32 n = done + threadIdx.x;
    const u32 j = INNER ? n / inner : tile.inner.len.divide(n), i = n - j * inner;
    if (i < inner_left && j < across_left) *(To*)(to + i * tile.inner.to + j * tile.across.to) = held[i * pitch + j];
  }
}

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define SHAPED(name, To, From)                                                  \
  KERNEL strided_##name(const Box box) { copy_strided<To, From>(box); }         \
  KERNEL tiled_##name(const Box box, const Tile tile) { copy_tiled<To, From, 0, 0>(box, tile); }
#define FULL_TILES(name, Unit, INNER, ACROSS) \
  KERNEL full_tiled_##name(const Box box, const Tile tile) { copy_tiled<Unit, Unit, INNER, ACROSS>(box, tile); }

SHAPED(1, unsigned char, unsigned char)
SHAPED(2, unsigned short, unsigned short)
SHAPED(4, u32, u32)
SHAPED(8, u64, u64)
SHAPED(16, uint4, uint4)
SHAPED(widen, double, float)
SHAPED(narrow, float, double)
FULL_TILES(4, u32, 64, 64)
FULL_TILES(8, u64, 64, 32)
FULL_TILES(16, uint4, 32, 32)

// Batches.

struct Piece {
  unsigned char* to;
  const unsigned char* from;
  u64 bytes;
};

// The 16 bytes that begin `skew` bytes into `low`, which `high` follows.
__device__ uint4 realign(uint4 low, uint4 high, u32 skew) {
  if (skew & 8) low = {low.z, low.w, high.x, high.y}, high.x = high.z, high.y = high.w;
  if (skew & 4) low = {low.y, low.z, low.w, high.x}, high.x = high.y;
  const u32 bits = skew % 4 * 8;
  return {__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
          __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits)};
}

// Each group of 32 threads copies one piece, in aligned vectors whatever the two alignments.
KERNEL copy_pieces(const u64* table, u64 count) {
  constexpr u32 WARPS = THREADS / 32, WORDS = sizeof(Piece) / 8;
  // The table is in host memory, so a block fetches its entries in one go.
  __shared__ u64 entries[WARPS * WORDS];
  const u64 word = blockIdx.x * u64(WARPS * WORDS) + threadIdx.x;
  if (threadIdx.x < WARPS * WORDS) entries[threadIdx.x] = word < count * WORDS ? table[word] : 0;
  __syncthreads();
  const Piece piece = ((const Piece*)entries)[threadIdx.x / 32];
  const u32 lane = threadIdx.x % 32, bytes = piece.bytes, skew = (piece.from - piece.to) & 15;

  // With a skew, one more vector at each end goes by bytes, so that no load strays outside the piece.
  const u32 margin = skew ? 16 : 0, head = min(bytes, u32(-(u64)piece.to % 16) + margin);
  const u32 vectors = bytes - head > margin ? (bytes - head - margin) / 16 : 0, tail = head + vectors * 16;
  const bool in_head = lane < head, in_tail = tail + lane < bytes;
  const unsigned char first = in_head ? piece.from[lane] : 0, last = in_tail ? piece.from[tail + lane] : 0;
  const uint4* from = (const uint4*)(piece.from + head - skew);
  uint4* to = (uint4*)(piece.to + head);
#pragma unroll 1
  for (u32 done = lane; done < vectors; done += 4 * 32) {
    uint4 low[4], high[4];
    for (u32 k = 0; k < 4; k++) {
      if (done + k * 32 >= vectors) continue;
      low[k] = from[done + k * 32];
      if (skew) high[k] = from[done + k * 32 + 1];
    }
    for (u32 k = 0; k < 4; k++)
      if (done + k * 32 < vectors) to[done + k * 32] = skew ? realign(low[k], high[k], skew) : low[k];
  }
  if (in_head) piece.to[lane] = first;
  if (in_tail) piece.to[tail + lane] = last;
}
