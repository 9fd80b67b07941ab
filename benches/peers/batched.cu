// Times cub::DeviceMemcpy::Batched on one of Forebay's batch loads, and prints microseconds as JSON.
// Usage: batched LOAD.csv   The file has a header, then to,from,bytes for each piece.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cub/device/device_memcpy.cuh>
#include <vector>

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(status));
  exit(1);
}

int main(int, char** argv) {
  constexpr size_t SPREAD = 512 << 20, TURNS = 40;
  struct Offsets {
    size_t to, from, bytes;
  };
  std::vector<Offsets> pieces;
  FILE* load = fopen(argv[1], "r");
  if (!load || fscanf(load, "%*s") != 0) return 2;
  for (Offsets p; fscanf(load, "%zu,%zu,%zu", &p.to, &p.from, &p.bytes) == 3;) pieces.push_back(p);
  const size_t count = pieces.size(), table_bytes = 3 * count * sizeof(size_t);
  const size_t stretch = (std::max(pieces.back().to, pieces.back().from) + pieces.back().bytes + 4095) / 4096 * 4096;

  cudaStream_t stream;
  char *source, *destination;
  size_t *host_table, *table, scratch_bytes = 0;
  void* scratch = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaMalloc(&source, SPREAD));
  check(cudaMalloc(&destination, SPREAD));
  check(cudaMemset(source, 0x5A, SPREAD));
  check(cudaMallocHost(&host_table, table_bytes));
  check(cudaMalloc(&table, table_bytes));
  auto copy = [&] {
    check(cub::DeviceMemcpy::Batched(scratch, scratch_bytes, (void**)table, (void**)table + count, table + 2 * count, count, stream));
  };
  copy();
  check(cudaMalloc(&scratch, scratch_bytes));
  check(cudaDeviceSynchronize());

  // Forebay's caller has the list on the host. cub is timed both from there and with it already sent.
  std::vector<double> times[2];
  for (size_t turn = 0; turn < 2 * TURNS; turn++) {
    const size_t start = turn % (SPREAD / stretch) * stretch, is_resident = turn % 2;
    auto began = std::chrono::steady_clock::now();
    for (size_t i = 0; i < count; i++) {
      host_table[i] = size_t(source + start + pieces[i].from);
      host_table[count + i] = size_t(destination + start + pieces[i].to);
      host_table[2 * count + i] = pieces[i].bytes;
    }
    check(cudaMemcpyAsync(table, host_table, table_bytes, cudaMemcpyHostToDevice, stream));
    if (is_resident) {
      check(cudaStreamSynchronize(stream));
      began = std::chrono::steady_clock::now();
    }
    copy();
    check(cudaStreamSynchronize(stream));
    times[is_resident].push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count());
  }
  for (auto& series : times) std::sort(series.begin(), series.end());
  printf("{\"from_host\": %f, \"resident\": %f}\n", times[0][TURNS / 2], times[1][TURNS / 2]);
}
