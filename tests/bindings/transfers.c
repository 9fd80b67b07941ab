// Streams, events and transfers through the C interface, on the device in FOREBAY_DEVICE.
#include <math.h>
#include <unistd.h>

#include "check.h"

static forebay_stream *stream;

static void copies_infer_their_direction_and_check_both_bounds(void) {
  int values[8] = {0, 1, 2, 3, 4, 5, 6, 7}, back[8] = {0};
  int *large = new_ints(stream, 8, 0), *small = new_ints(stream, 4, 9);
  OK(forebay_copy(stream, large, values, sizeof values));
  FAILS(BOUNDS, forebay_copy(stream, small, large, sizeof values));
  FAILS(BOUNDS, forebay_copy(stream, large, small + 1, 4 * sizeof(int)));
  FAILS(POINTER, forebay_copy(stream, large, NULL, 4));
  OK(forebay_copy(stream, large + 1, large, 5 * sizeof(int)));
  OK(forebay_copy(stream, large + 7, small + 3, sizeof(int)));
  OK(forebay_copy(stream, back, large, sizeof back));
  REQUIRE(memcmp(back, (int[]){0, 0, 1, 2, 3, 4, 6, 9}, sizeof back) == 0);
  OK(forebay_free(stream, small));
  FAILS(POINTER, forebay_copy(stream, back, small, 4));
  OK(forebay_free(stream, large));
}

static void batches_and_boxes_arrive_or_change_nothing(void) {
  int values[6] = {1, 2, 3, 4, 5, 6}, back[6], *a = new_ints(stream, 6, 0), *b = new_ints(stream, 6, 0);
  const forebay_piece pieces[] = {{a, values + 3, 12}, {a + 3, values, 12}, {b + 5, values, 8}};
  FAILS(BOUNDS, forebay_copy_batch(stream, pieces, 3));
  REQUIRE(int_at(stream, a) == 0);
  OK(forebay_copy_batch(stream, pieces, 2));
  FAILS(ARGUMENT, forebay_copy_parts(stream, b, a, (forebay_part[]){{0, 0, 8}, {4, 0, 8}}, 2));
  FAILS(BOUNDS, forebay_copy_parts(stream, b, a, &(forebay_part){0, 20, 8}, 1));
  OK(forebay_copy_parts(stream, b, a, (forebay_part[]){{12, 0, 12}, {0, 12, 12}}, 2));
  forebay_shape shape = {2, (size_t[]){2, 3}, (size_t[]){1, 2}, (size_t[]){3, 1}, sizeof(int), sizeof(int)};
  FAILS(BOUNDS, forebay_copy_shaped(stream, a + 1, b, &shape));
  FAILS(BOUNDS, forebay_copy_shaped(stream, a, b + 1, &shape));
  OK(forebay_copy_shaped(stream, a, b, &shape));
  OK(forebay_copy(stream, back, a, sizeof back));
  REQUIRE(memcmp(back, (int[]){1, 4, 2, 5, 3, 6}, sizeof back) == 0);
  shape.to_element_bytes = 2;
  FAILS(ARGUMENT, forebay_copy_shaped(stream, a, b, &shape));
  OK(forebay_free(stream, a));
  OK(forebay_free(stream, b));
}

static void any_element_fills_and_differences_are_counted(void) {
  const int triple[3] = {1, 2, 2};
  int *memory = new_ints(stream, 300, 0);
  uint64_t *counter = (uint64_t *)new_ints(stream, 2, 0), found;
  OK(forebay_fill(stream, memory, triple, sizeof triple, 100));
  OK(forebay_count_differences(stream, counter, memory, &triple[1], sizeof(int), 300));
  OK(forebay_copy(stream, &found, counter, sizeof found));
  REQUIRE(found == 100);
  FAILS(ARGUMENT, forebay_prefetch(stream, memory, 4, FOREBAY_ON_HOST));
  OK(forebay_free(stream, counter));
  OK(forebay_free(stream, memory));
}

static void resizing_and_moving_keep_the_contents_and_the_name(void) {
  void *memory = new_ints(stream, 4, 6), *before = memory;
  forebay_pointer_info info;
  OK(forebay_set_name(memory, "kept"));
  FAILS(OUT_OF_MEMORY, forebay_resize(stream, &memory, (size_t)1 << 60));
  REQUIRE(memory == before);
  OK(forebay_resize(stream, &memory, 1 << 20));
  OK(forebay_move_to(stream, &memory, pool_named("host")));
  OK(forebay_stream_synchronize(stream));
  OK(forebay_describe(memory, &info));
  REQUIRE(((int *)memory)[3] == 6 && info.bytes == 1 << 20 && strcmp(info.name, "kept") == 0);
  REQUIRE(live_bytes(pool_named("default")) == 0);
  OK(forebay_free(stream, memory));
}

static void managed_memory_takes_hints_or_is_refused(void) {
  forebay_pool *pool;
  void *memory;
  if (!test_device_info().has_managed_memory) {
    FAILS(ARGUMENT, forebay_pool_find(test_device(), "managed", &pool));
    return;
  }
  OK(forebay_alloc_now(pool_named("managed"), 4096, &memory));
  *(int *)memory = 4;
  OK(forebay_advise(stream, memory, 4096, FOREBAY_ADVICE_READ_MOSTLY, FOREBAY_ON_DEVICE, true));
  OK(forebay_prefetch(stream, memory, 4096, FOREBAY_ON_DEVICE));
  OK(forebay_advise(stream, memory, 4096, FOREBAY_ADVICE_READ_MOSTLY, FOREBAY_ON_DEVICE, false));
  REQUIRE(int_at(stream, memory) == 4);
  OK(forebay_free(stream, memory));
}

static void lent_memory_is_checked_until_it_is_freed(void) {
  static int own[1024] = {11};
  int *memory = new_ints(stream, 1024, 0);
  OK(forebay_wrap(stream, own, 16, FOREBAY_MEMORY_PAGEABLE));
  FAILS(POINTER, forebay_wrap(stream, own + 2, 8, FOREBAY_MEMORY_PAGEABLE));
  FAILS(BOUNDS, forebay_copy(stream, memory, own, 20));
  OK(forebay_free(stream, own));
  OK(forebay_register(stream, own, sizeof own));
  OK(forebay_copy(stream, memory, own, sizeof own));
  OK(forebay_free(stream, own));
  REQUIRE(int_at(stream, memory) == 11);
  if (!test_device_info().has_pointers) {
    FAILS(UNSUPPORTED, forebay_wrap(stream, own, 16, FOREBAY_MEMORY_DEVICE));
    FAILS(POINTER, forebay_zero_foreign(stream, own, FOREBAY_MEMORY_DEVICE, 16));
  }
  OK(forebay_free(stream, memory));
}

static void an_export_names_the_same_memory(void) {
  char name[64];
  snprintf(name, sizeof name, "forebay-export-%d", (int)getpid());
  const forebay_pool_options options = {.space = FOREBAY_SPACE_SHARED, .path = name, .bytes = 1 << 16};
  forebay_pool *pool;
  forebay_ticket ticket;
  void *memory, *imported, *opened;
  OK(forebay_pool_create(test_device(), "segment", &options, &pool));
  OK(forebay_alloc_now(pool, 64, &memory));
  ((int *)memory)[2] = 42;
  OK(forebay_export((int *)memory + 2, 8, &ticket));
  OK(forebay_import(stream, &ticket, &imported));
  OK(forebay_open_shared(stream, name, &opened));
  REQUIRE(imported != (int *)memory + 2 && *(int *)imported == 42 && ((int *)opened)[2] == 42);
  ticket.len = 1000;
  FAILS(ARGUMENT, forebay_import(stream, &ticket, &imported));
  OK(forebay_free(stream, imported));
  OK(forebay_free(stream, opened));
  OK(forebay_free(stream, memory));
  OK(forebay_pool_destroy(pool));
}

static void events_and_time_outs_see_a_held_stream(void) {
  forebay_stream *waiter = new_stream(), *adopted;
  forebay_event *start, *end;
  void *native;
  sem_t gate;
  bool is_done;
  double seconds;
  OK(forebay_stream_native(stream, &native));
  OK(forebay_stream_adopt(test_device(), native, &adopted));
  OK(forebay_event_record(adopted, true, &start));
  close_gate(adopted, &gate);
  OK(forebay_event_record(adopted, true, &end));
  OK(forebay_stream_wait(waiter, end));
  REQUIRE(forebay_event_is_complete(end, &is_done) == FOREBAY_OK && !is_done);
  REQUIRE(forebay_stream_is_idle(waiter, &is_done) == FOREBAY_OK && !is_done);
  FAILS(TIMEOUT, forebay_stream_synchronize_timeout(stream, 0.002));
  FAILS(TIMEOUT, forebay_event_synchronize_timeout(end, 0.002));
  FAILS(TIMEOUT, forebay_device_synchronize_timeout(test_device(), 0));
  FAILS(ARGUMENT, forebay_stream_synchronize_timeout(stream, NAN));
  sem_post(&gate);
  OK(forebay_stream_synchronize_timeout(waiter, INFINITY));
  OK(forebay_event_synchronize(end));
  REQUIRE(forebay_event_elapsed(start, end, &seconds) == FOREBAY_OK && seconds >= 0);
  OK(forebay_event_destroy(start));
  OK(forebay_event_destroy(end));
  OK(forebay_stream_destroy(adopted));
  OK(forebay_stream_destroy(waiter));
}

static void set_to_nine(void *element) { *(int *)element = 9; }

static void a_copy_follows_a_callback_on_its_stream_and_a_copy_on_another(void) {
  forebay_stream *fresh = new_stream(), *other = new_stream();
  void *pinned;
  int *memory = new_ints(fresh, 1, 0);
  OK(forebay_alloc_now(pool_named("pinned"), sizeof(int), &pinned));
  *(int *)pinned = 0;
  OK(forebay_stream_callback(fresh, dawdle, NULL));
  OK(forebay_stream_callback(fresh, set_to_nine, pinned));
  REQUIRE(int_at(fresh, pinned) == 9);
  OK(forebay_stream_callback(fresh, dawdle, NULL));
  OK(forebay_copy(fresh, memory, pinned, sizeof(int)));
  REQUIRE(int_at(other, memory) == 9);
  OK(forebay_free(other, memory));
  OK(forebay_free(other, pinned));
  OK(forebay_stream_destroy(fresh));
  OK(forebay_stream_destroy(other));
}

static void a_mirror_moves_what_is_stale(void) {
  forebay_stream *other = new_stream();
  forebay_mirror *mirror;
  forebay_staleness stale;
  void *side;
  OK(forebay_mirror_create(stream, FOREBAY_ROLE_BOTH, 4 * sizeof(int), &mirror));
  OK(forebay_mirror_overwrite(mirror, stream, FOREBAY_ON_HOST, &side));
  memcpy(side, (int[]){1, 2, 3, 4}, 4 * sizeof(int));
  OK(forebay_mirror_update(mirror, stream, FOREBAY_ON_DEVICE, 8, 4, &side));
  OK(forebay_stream_callback(stream, dawdle, NULL));
  OK(forebay_fill(stream, (int *)side + 2, &(int){7}, sizeof(int), 1));
  OK(forebay_mirror_stale(mirror, &stale));
  REQUIRE(test_device_info().shares_host_memory ? stale.bytes == 0 : stale.offset == 8 && stale.bytes == 4);
  FAILS(BOUNDS, forebay_mirror_update(mirror, stream, FOREBAY_ON_DEVICE, 8, 9, &side));
  OK(forebay_mirror_read(mirror, other, FOREBAY_ON_HOST, &side));
  REQUIRE(memcmp(side, (int[]){1, 2, 7, 4}, 4 * sizeof(int)) == 0);
  OK(forebay_mirror_destroy(mirror));

  void *host;
  int *device = new_ints(stream, 4, 5);
  OK(forebay_alloc_now(pool_named("pinned"), 16, &host));
  OK(forebay_mirror_pair(FOREBAY_ROLE_OUTPUT, host, device, 16, FOREBAY_ON_DEVICE, &mirror));
  FAILS(HANDLE, forebay_mirrors_refresh(other, FOREBAY_ON_HOST, (forebay_mirror *[]){mirror, mirror}, 2));
  OK(forebay_mirrors_refresh(other, FOREBAY_ON_HOST, &mirror, 1));
  OK(forebay_stream_synchronize(other));
  REQUIRE(((int *)host)[3] == 5);
  OK(forebay_mirror_destroy(mirror));
  OK(forebay_free(stream, host));
  OK(forebay_free(stream, device));
  OK(forebay_stream_destroy(other));
}

int main(void) {
  stream = new_stream();
  RUN(copies_infer_their_direction_and_check_both_bounds);
  RUN(batches_and_boxes_arrive_or_change_nothing);
  RUN(any_element_fills_and_differences_are_counted);
  RUN(resizing_and_moving_keep_the_contents_and_the_name);
  RUN(managed_memory_takes_hints_or_is_refused);
  RUN(lent_memory_is_checked_until_it_is_freed);
  RUN(an_export_names_the_same_memory);
  RUN(events_and_time_outs_see_a_held_stream);
  RUN(a_copy_follows_a_callback_on_its_stream_and_a_copy_on_another);
  RUN(a_mirror_moves_what_is_stale);
  REQUIRE(live_bytes(pool_named("default")) == 0 && live_bytes(pool_named("pinned")) == 0);
  OK(forebay_stream_destroy(stream));
  return 0;
}
