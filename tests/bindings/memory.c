// Handles, pools and pointers through the C interface, on the device in FOREBAY_DEVICE.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static forebay_stream *stream;

static forebay_pool *new_pool(const char *name, forebay_pool_options options) {
  forebay_pool *pool;
  OK(forebay_pool_create(test_device(), name, &options, &pool));
  return pool;
}

static void devices_are_listed_and_have_one_handle_each(void) {
  size_t count;
  forebay_device_info last;
  forebay_device *again, *unchanged = NULL;
  OK(forebay_device_count(&count));
  OK(forebay_device_list(count - 1, &last));
  REQUIRE(strcmp(last.name, "host") == 0 && last.shares_host_memory && last.total_memory > 0);
  FAILS(ARGUMENT, forebay_device_list(count, &last));
  OK(forebay_stream_device(stream, &again));
  REQUIRE(again == test_device());
  FAILS(UNAVAILABLE, forebay_device_open("abacus", &unchanged));
  REQUIRE(!unchanged && strstr(forebay_last_error(), "abacus"));
  uint64_t free_bytes;
  OK(forebay_device_free_memory(again, &free_bytes));
  REQUIRE(free_bytes > 0 && free_bytes <= test_device_info().total_memory);
}

static void null_stale_and_mistyped_handles_are_errors(void) {
  void *memory = NULL;
  forebay_stream *stale = new_stream();
  OK(forebay_stream_destroy(stale));
  forebay_stream *successor = new_stream();
  forebay_stream *bad[] = {NULL, stale, (forebay_stream *)test_device(), (forebay_stream *)&memory,
                           (forebay_stream *)-1};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; ++i) {
    FAILS(HANDLE, forebay_alloc(bad[i], 8, &memory));
    FAILS(HANDLE, forebay_free(bad[i], NULL));
    FAILS(HANDLE, forebay_stream_synchronize(bad[i]));
  }
  FAILS(HANDLE, forebay_stream_destroy(stale));
  FAILS(HANDLE, forebay_pool_destroy(pool_named("default")));
  FAILS(ARGUMENT, forebay_alloc(successor, 8, NULL));
  REQUIRE(!memory && live_bytes(pool_named("default")) == 0);
  OK(forebay_stream_destroy(successor));
  OK(forebay_stream_destroy(NULL));
}

static void bad_frees_are_errors_and_lose_nothing(void) {
  int own, *kept = new_ints(stream, 100, 7), *freed = new_ints(stream, 100, 8);
  OK(forebay_free(stream, freed));
  void *bad[] = {freed, &own, kept + 4};
  for (int i = 0; i < 3; ++i) {
    FAILS(POINTER, forebay_free(stream, bad[i]));
    FAILS(POINTER, forebay_free_now(bad[i]));
  }
  REQUIRE(strstr(forebay_last_error(), "16 bytes into") && int_at(stream, kept + 99) == 7);
  OK(forebay_free_now(kept));
}

static void huge_sizes_are_errors_and_empty_ones_work(void) {
  void *memory = &memory;
  FAILS(ARGUMENT, forebay_alloc(stream, SIZE_MAX - 3, &memory));
  FAILS(OUT_OF_MEMORY, forebay_alloc(stream, (size_t)1 << 60, &memory));
  FAILS(ARGUMENT, forebay_fill(stream, memory, &(double){0}, 8, SIZE_MAX / 8 + 1));
  OK(forebay_alloc(stream, 0, &memory));
  REQUIRE(!memory);
  OK(forebay_copy(stream, memory, NULL, 0));
  OK(forebay_copy_batch(stream, &(forebay_piece){memory, memory, 0}, 1));
  OK(forebay_resize(stream, &memory, 64));
  OK(forebay_resize(stream, &memory, 0));
  REQUIRE(!memory);
  OK(forebay_free(stream, memory));
}

static void an_interior_pointer_tells_its_pool_space_base_size_and_name(void) {
  char segment[64];
  snprintf(segment, sizeof segment, "forebay-test-%d", (int)getpid());
  const forebay_pool_options all[] = {
      {.space = FOREBAY_SPACE_DEVICE, .alignment = 4096},
      {.space = FOREBAY_SPACE_PINNED, .alignment = 4096},
      {.space = FOREBAY_SPACE_HOST, .alignment = 4096, .no_huge_pages = true},
      {.space = FOREBAY_SPACE_FILE, .alignment = 4096, .path = "."},
      {.space = FOREBAY_SPACE_SHARED, .alignment = 4096, .path = segment, .bytes = 1 << 20},
  };
  for (size_t i = 0; i < sizeof all / sizeof *all; ++i) {
    forebay_pool *pool = new_pool("mine", all[i]), *twin;
    REQUIRE(pool_named("mine") == pool);
    FAILS(ARGUMENT, forebay_pool_create(test_device(), "mine", NULL, &twin));
    void *memory;
    forebay_pointer_info info;
    OK(forebay_alloc_from(pool, stream, 1000, &memory));
    OK(forebay_pool_destroy(pool));
    FAILS(UNAVAILABLE, forebay_pool_find(test_device(), "mine", &twin));
    OK(forebay_set_name(memory, "forces"));
    OK(forebay_describe((char *)memory + 999, &info));
    REQUIRE(info.base == memory && info.bytes == 1000 && info.space == all[i].space && info.device == test_device());
    REQUIRE(strcmp(info.pool, "mine") == 0 && strcmp(info.name, "forces") == 0 && (uintptr_t)memory % 4096 == 0);
    FAILS(POINTER, forebay_describe((char *)memory + 1000, &info));
    OK(forebay_fill(stream, memory, &(int){5}, sizeof(int), 250));
    REQUIRE(int_at(stream, (int *)memory + 249) == 5);
    OK(forebay_free(stream, memory));
  }
}

static bool free_the_spare(uint64_t asked, void *spare) {
  REQUIRE(asked == 3 << 20);
  void *memory = *(void **)spare;
  *(void **)spare = NULL;
  return memory && forebay_free(stream, memory) == FOREBAY_OK;
}

static void a_limit_holds_and_the_hook_can_make_room(void) {
  forebay_pool *pool = new_pool("small", (forebay_pool_options){.limit = 4 << 20, .reserve = 2 << 20});
  void *spare, *wanted, *refused;
  OK(forebay_pool_set_out_of_memory_hook(pool, free_the_spare, &spare));
  OK(forebay_alloc_from(pool, stream, 2 << 20, &spare));
  OK(forebay_alloc_from(pool, stream, 3 << 20, &wanted));
  FAILS(OUT_OF_MEMORY, forebay_alloc_now(pool, 3 << 20, &refused));
  REQUIRE(!spare && strstr(forebay_last_error(), "\"small\""));
  FAILS(ARGUMENT, forebay_pool_set_limit(pool, 1 << 20));
  OK(forebay_free(stream, wanted));
  OK(forebay_pool_trim(pool, 0));
  forebay_pool_stats stats;
  OK(forebay_pool_read_stats(pool, &stats));
  REQUIRE(stats.allocations == 2 && stats.failures == 1 && stats.peak_live_bytes == 3 << 20 &&
          stats.reserved_bytes == 0);
  OK(forebay_pool_reserve(pool, 1 << 20));
  OK(forebay_pool_set_retention(pool, 0));
  OK(forebay_device_synchronize(test_device()));
  OK(forebay_pool_reset_peaks(pool));
  OK(forebay_pool_read_stats(pool, &stats));
  REQUIRE(stats.peak_live_bytes == 0 && stats.peak_reserved_bytes == 0);
  OK(forebay_pool_destroy(pool));
}

static void *chunk_of(size_t bytes, void *pool) {
  void *chunk = NULL;
  forebay_alloc_now(pool, bytes, &chunk);
  return chunk;
}

static void give_back(void *chunk, size_t bytes, void *pool) {
  REQUIRE(live_bytes(pool) >= bytes);
  OK(forebay_free_now(chunk));
}

static void a_pool_can_draw_on_a_region_or_on_another_pool(void) {
  static _Alignas(256) char region[4096];
  const forebay_pool_options all[] = {
      {.space = FOREBAY_SPACE_LENT, .kind = FOREBAY_MEMORY_PAGEABLE, .region = region, .bytes = sizeof region},
      {.space = FOREBAY_SPACE_LENT,
       .kind = FOREBAY_MEMORY_PAGEABLE,
       .chunk_alignment = 256,
       .allocate_chunk = chunk_of,
       .free_chunk = give_back,
       .user = pool_named("host")},
  };
  for (int i = 0; i < 2; ++i) {
    forebay_pool *pool = new_pool("lent", all[i]);
    void *memory;
    OK(forebay_alloc_now(pool, 100, &memory));
    REQUIRE(i == 0 ? memory == region : live_bytes(pool_named("host")) >= 100);
    FAILS(BOUNDS, forebay_zero(stream, memory, 101));
    OK(forebay_free(stream, memory));
    REQUIRE(live_bytes(pool) == 0);
    OK(forebay_pool_destroy(pool));
  }
  REQUIRE(live_bytes(pool_named("host")) == 0);
}

static void write_ones(void *memory) { memset(memory, 1, 1 << 20); }

// The late write is none of Forebay's, as a user's kernel is not. The pool has room for just that one allocation.
static void memory_is_not_reused_under_work_on_another_stream(void) {
  forebay_pool *pool = new_pool("tight", (forebay_pool_options){.space = FOREBAY_SPACE_PINNED, .limit = 1 << 20});
  for (int way = 0; way < 4; ++way) {
    forebay_stream *user = new_stream();
    void *first, *second;
    OK(forebay_alloc_from(pool, way == 3 ? user : stream, 1 << 20, &first));
    OK(forebay_stream_follow(user, stream));
    OK(forebay_stream_callback(user, dawdle, NULL));
    OK(forebay_stream_callback(user, write_ones, first));
    if (way == 0) OK(forebay_use_on(user, (char *)first + 5));
    OK(way == 1 ? forebay_free_now(first) : forebay_free(way == 0 ? stream : user, first));
    OK(forebay_stream_destroy(user));
    OK(forebay_alloc_now(pool, 1 << 20, &second));
    memset(second, 2, 1 << 20);
    OK(forebay_device_synchronize(test_device()));
    REQUIRE(second == first && !memchr(second, 1, 1 << 20));
    OK(forebay_free_now(second));
  }
  OK(forebay_pool_destroy(pool));
}

enum { SLOTS = 64 };
static void *_Atomic shared_slots[SLOTS];

static void *swap_allocations(void *seed) {
  forebay_stream *own = new_stream();
  unsigned state = (unsigned)(uintptr_t)seed;
  for (int step = 0; step < 5000; ++step) {
    void *memory;
    forebay_pointer_info info;
    const size_t bytes = 1 + (size_t)rand_r(&state) % 5000;
    OK(forebay_alloc(own, bytes, &memory));
    if (step % 7 == 0)
      REQUIRE(forebay_describe((char *)memory + bytes - 1, &info) == FOREBAY_OK && info.base == memory);
    OK(forebay_free(own, __atomic_exchange_n(&shared_slots[rand_r(&state) % SLOTS], memory, __ATOMIC_ACQ_REL)));
  }
  REQUIRE(*forebay_last_error() == 0);
  OK(forebay_stream_destroy(own));
  return NULL;
}

static void threads_free_each_others_memory_and_have_their_own_messages(void) {
  pthread_t threads[4];
  FAILS(HANDLE, forebay_stream_synchronize(NULL));
  for (uintptr_t i = 0; i < 4; ++i) REQUIRE(pthread_create(&threads[i], NULL, swap_allocations, (void *)i) == 0);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
  for (int i = 0; i < SLOTS; ++i) OK(forebay_free(stream, shared_slots[i]));
  REQUIRE(live_bytes(pool_named("default")) == 0);
}

static void a_forked_child_can_free_but_not_allocate(void) {
  void *untouched, *more;
  int *used = new_ints(stream, 4, 3), status;
  OK(forebay_alloc(stream, 16, &untouched));
  OK(forebay_stream_synchronize(stream));
  if (fork() == 0) {
    FAILS(FORBIDDEN, forebay_alloc(stream, 16, &more));
    OK(forebay_free(stream, untouched));
    OK(forebay_free_now(used));
    _Exit(0);
  }
  REQUIRE(wait(&status) > 0 && status == 0 && int_at(stream, used) == 3);
  OK(forebay_free(stream, untouched));
  OK(forebay_free(stream, used));
}

int main(void) {
  stream = new_stream();
  RUN(devices_are_listed_and_have_one_handle_each);
  RUN(null_stale_and_mistyped_handles_are_errors);
  RUN(bad_frees_are_errors_and_lose_nothing);
  RUN(huge_sizes_are_errors_and_empty_ones_work);
  RUN(an_interior_pointer_tells_its_pool_space_base_size_and_name);
  RUN(a_limit_holds_and_the_hook_can_make_room);
  RUN(a_pool_can_draw_on_a_region_or_on_another_pool);
  RUN(memory_is_not_reused_under_work_on_another_stream);
  RUN(threads_free_each_others_memory_and_have_their_own_messages);
  RUN(a_forked_child_can_free_but_not_allocate);
  OK(forebay_stream_destroy(stream));
  return 0;
}
