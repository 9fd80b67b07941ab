// What the C and C++ tests share.
#pragma once

#include <forebay.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REQUIRE(condition) require_at((condition), #condition, __FILE__, __LINE__)
#define OK(call) REQUIRE((call) == FOREBAY_OK)
#define FAILS(kind, call) REQUIRE((call) == FOREBAY_ERROR_##kind)
#define RUN(test) (test(), printf("ok %s\n", #test), fflush(stdout))

static inline void require_at(bool holds, const char *condition, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s is false; the last message is \"%s\"\n", file, line, condition, forebay_last_error());
  _Exit(EXIT_FAILURE);
}

static inline forebay_device *test_device(void) {
  forebay_device *device;
  OK(forebay_device_open(NULL, &device));
  return device;
}

static inline forebay_device_info test_device_info(void) {
  forebay_device_info info;
  OK(forebay_device_describe(test_device(), &info));
  return info;
}

static inline forebay_stream *new_stream(void) {
  forebay_stream *stream;
  OK(forebay_stream_create(test_device(), &stream));
  return stream;
}

static inline forebay_pool *pool_named(const char *name) {
  forebay_pool *pool;
  OK(forebay_pool_find(test_device(), name, &pool));
  return pool;
}

static inline uint64_t live_bytes(forebay_pool *pool) {
  forebay_pool_stats stats;
  OK(forebay_pool_read_stats(pool, &stats));
  return stats.live_bytes;
}

static inline int *new_ints(forebay_stream *stream, size_t count, int value) {
  void *memory;
  OK(forebay_alloc(stream, count * sizeof value, &memory));
  OK(forebay_fill(stream, memory, &value, sizeof value, count));
  return (int *)memory;
}

static inline int int_at(forebay_stream *stream, const int *element) {
  int value;
  OK(forebay_copy(stream, &value, element, sizeof value));
  return value;
}

static inline void wait_at_gate(void *gate) {
  while (sem_wait((sem_t *)gate) != 0) continue;
}

// Holds the stream until sem_post(gate), which makes a race certain. The gate must outlive the stream's work.
static inline void close_gate(forebay_stream *stream, sem_t *gate) {
  REQUIRE(sem_init(gate, 0, 0) == 0);
  OK(forebay_stream_callback(stream, wait_at_gate, gate));
}

// As a callback, it makes a stream slow enough that whatever fails to wait for it gets ahead.
static inline void dawdle(void *unused) {
  const struct timespec pause = {0, 30 * 1000 * 1000};
  (void)unused;
  nanosleep(&pause, NULL);
}
