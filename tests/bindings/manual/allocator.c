// The block of docs/openmp.md.
#include <omp.h>

#include "../check.h"

static void the_memory_comes_from_the_default_pool_and_goes_back(void) {
  const size_t n = 1000;
#include "openmp/openmp.c"
  forebay_pool_stats stats;
  OK(forebay_pool_read_stats(pool_named("default"), &stats));
  REQUIRE(stats.peak_live_bytes >= n * sizeof(double) && stats.live_bytes == 0);
}

int main(void) { RUN(the_memory_comes_from_the_default_pool_and_goes_back); }
