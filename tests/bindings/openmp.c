// OpenMP's device allocators on a real libomp, with FOREBAY_DEVICE naming a back end that has one device.
#include <omp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define DEFAULT omp_default_mem_space

static const int DEVICE_ZERO[] = {0, 0};

static bool is_forebays(const void *pointer) {
  forebay_pointer_info info;
  return forebay_describe(pointer, &info) == FOREBAY_OK;
}

static omp_allocator_handle_t limited(omp_uintptr_t bytes, omp_uintptr_t fallback, omp_allocator_handle_t other) {
  omp_alloctrait_t traits[] = {
      {omp_atk_pool_size, bytes}, {omp_atk_alignment, 4096}, {omp_atk_fallback, fallback}, {omp_atk_fb_data, other}};
  return omp_init_allocator(omp_get_device_memspace(0, DEFAULT), fallback == 0 ? 2 : other ? 4 : 3, traits);
}

static void all_ten_routines_and_sub_spaces_give_pooled_memory(void) {
  const omp_memspace_handle_t alone = omp_get_device_memspace(0, DEFAULT);
  const omp_memspace_handle_t with_host = omp_get_device_and_host_memspace(0, DEFAULT);
  REQUIRE(alone && with_host && alone != with_host && omp_get_num_devices() == 1);
  REQUIRE(omp_get_devices_memspace(2, DEVICE_ZERO, DEFAULT) == alone && omp_get_memspace_num_resources(alone) == 1);
  REQUIRE(omp_get_devices_and_host_memspace(1, DEVICE_ZERO, DEFAULT) == with_host);
  REQUIRE(omp_get_devices_all_memspace(DEFAULT) == with_host);
  const omp_allocator_handle_t all[] = {
      omp_get_device_allocator(0, DEFAULT),
      omp_get_devices_allocator(1, DEVICE_ZERO, omp_high_bw_mem_space),
      omp_init_allocator(omp_get_submemspace(alone, 1, (int[]){0}), 0, NULL),
      omp_get_device_and_host_allocator(0, DEFAULT),
      omp_get_devices_and_host_allocator(1, DEVICE_ZERO, omp_large_cap_mem_space),
      omp_get_devices_all_allocator(DEFAULT),
      omp_init_allocator(omp_get_submemspace(with_host, 1, (int[]){0}), 1, (omp_alloctrait_t[]){{omp_atk_pinned, 1}}),
  };
  forebay_stream *stream = new_stream();
  for (int i = 0; i < 7; ++i) {
    int *memory = omp_alloc(4000, all[i]);
    forebay_pointer_info info;
    OK(forebay_describe(memory, &info));
    REQUIRE((info.kind == FOREBAY_MEMORY_DEVICE) == (i < 3 || test_device_info().shares_host_memory));
    OK(forebay_fill(stream, memory, &i, sizeof i, 1000));
    OK(forebay_stream_synchronize(stream));
    REQUIRE((i < 3 ? int_at(stream, memory + 999) : memory[999]) == i);
    omp_free(memory, all[i]);
    REQUIRE(!is_forebays(memory));
    omp_destroy_allocator(all[i]);
  }
  OK(forebay_stream_destroy(stream));
}

static void a_device_that_does_not_exist_gets_no_allocator(void) {
  REQUIRE(!omp_get_device_allocator(1, DEFAULT) && !omp_get_device_allocator(-5, DEFAULT));
  REQUIRE(!omp_get_devices_memspace(2, (int[]){0, 7}, DEFAULT) && !omp_get_device_memspace(0, omp_null_mem_space));
}

static void the_pool_size_alignment_and_fallbacks_hold(void) {
  const omp_allocator_handle_t strict = limited(1000, omp_atv_null_fb, omp_null_allocator);
  const omp_allocator_handle_t chained = limited(10, omp_atv_allocator_fb, strict);
  void *most = omp_alloc(600, strict), *rest = omp_alloc(400, chained);
  REQUIRE(is_forebays(most) && is_forebays(rest) && (uintptr_t)most % 4096 == 0 && (uintptr_t)rest % 4096 == 0);
  REQUIRE(!omp_alloc(1, strict) && !omp_alloc(11, chained) && !omp_alloc(SIZE_MAX / 2, strict));
  omp_free(most, strict);
  omp_free(rest, chained);
  omp_free(rest, chained);
  void *whole = omp_alloc(1000, strict);
  REQUIRE(whole && !omp_alloc(1, strict));
  omp_free(whole, strict);

  const omp_allocator_handle_t to_the_host[] = {limited(10, 0, omp_null_allocator),
                                                limited(10, omp_atv_default_mem_fb, omp_null_allocator),
                                                limited(10, omp_atv_allocator_fb, omp_default_mem_alloc)};
  for (int i = 0; i < 3; ++i) {
    char *memory = omp_alloc(100, to_the_host[i]);
    REQUIRE(memory && !is_forebays(memory) && (uintptr_t)memory % 4096 == 0);
    memset(memory, 1, 100);
    omp_free(memory, to_the_host[i]);
    omp_destroy_allocator(to_the_host[i]);
  }
  omp_destroy_allocator(chained);
  omp_destroy_allocator(strict);
}

static void the_abort_fallback_aborts(void) {
  const omp_allocator_handle_t allocator = limited(10, omp_atv_abort_fb, omp_null_allocator);
  int status;
  if (fork() == 0) _Exit(omp_alloc(11, allocator) != NULL);
  REQUIRE(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  omp_destroy_allocator(allocator);
}

static void calloc_and_realloc_work_where_the_host_has_access(void) {
  const omp_allocator_handle_t allocator = omp_get_device_and_host_allocator(0, DEFAULT);
  int *memory = omp_calloc(1000, sizeof(int), allocator);
  REQUIRE(memory[999] == 0);
  memory[999] = 5;
  memory = omp_realloc(memory, 1 << 20, allocator, allocator);
  REQUIRE(is_forebays(memory) && memory[999] == 5);
  omp_free(memory, allocator);
  omp_destroy_allocator(allocator);
}

static void threads_share_a_pool_size_and_never_an_allocation(void) {
  omp_alloctrait_t traits[] = {{omp_atk_pool_size, 4 * 800}, {omp_atk_fallback, omp_atv_null_fb}};
  const omp_allocator_handle_t allocator = omp_init_allocator(omp_get_devices_all_memspace(DEFAULT), 2, traits);
  int granted = 0;
#pragma omp parallel num_threads(8) reduction(+ : granted)
  for (int round = 0; round < 50; ++round) {
    const omp_allocator_handle_t own = omp_get_device_allocator(0, DEFAULT);
    int *memory = omp_alloc(800, allocator);
    for (int i = 0; memory && i < 200; ++i) memory[i] = omp_get_thread_num();
    omp_free(omp_alloc(1000, own), own);
    omp_destroy_allocator(own);
    granted += memory != NULL;
#pragma omp barrier
    for (int i = 0; memory && i < 200; ++i) REQUIRE(memory[i] == omp_get_thread_num());
    omp_free(memory, allocator);
#pragma omp barrier
  }
  REQUIRE(granted == 4 * 50);
  omp_destroy_allocator(allocator);
}

int main(void) {
  RUN(all_ten_routines_and_sub_spaces_give_pooled_memory);
  RUN(a_device_that_does_not_exist_gets_no_allocator);
  RUN(the_pool_size_alignment_and_fallbacks_hold);
  RUN(the_abort_fallback_aborts);
  RUN(calloc_and_realloc_work_where_the_host_has_access);
  RUN(threads_share_a_pool_size_and_never_an_allocation);
  REQUIRE(live_bytes(pool_named("default")) == 0);
  return 0;
}
