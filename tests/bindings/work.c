// Kernels, graphs, arenas, the pipeline and timers through the C interface, on the device in FOREBAY_DEVICE.
#include <pthread.h>

#include "check.h"

static forebay_stream *stream;

static const char *const SOURCE =
    "#include <forebay_kernel.h>\n"
    "#include \"code.h\"\n"
    "FB_CONSTANT(int, addend, 1)\n"
    "FB_KERNEL void add(FB_GLOBAL int *y, FB_GLOBAL const int *x, fb_u64 len, fb_error_log log\n"
    "                   FB_AND_CONSTANT(int, addend)) {\n"
    "  FB_FOR_EACH(i, len) { y[i] = FACTOR * x[i] + addend[0]; if (x[i] < 0) fb_report(log, CODE, 0, 0, 0); }\n"
    "}\n";

static void a_compiled_kernel_runs_or_is_refused(void) {
  const forebay_source source = {
      {"add", SOURCE}, &(forebay_source_file){"code.h", "#define CODE 77"}, 1, (const char *[]){"-DFACTOR=2"}, 1};
  forebay_module *module;
  if (strcmp(test_device_info().name, "host") == 0) {
    FAILS(UNSUPPORTED, forebay_module_compile(test_device(), &source, &module));
    return;
  }
  FAILS(COMPILE, forebay_module_compile(test_device(), &(forebay_source){.main = {"bad", "not C"}}, &module));
  forebay_kernel *kernel;
  forebay_constant *addend;
  forebay_error_log *log;
  forebay_kernel_info info;
  const char *warnings;
  OK(forebay_module_compile(test_device(), &source, &module));
  REQUIRE(forebay_module_log(module, &warnings) == FOREBAY_OK && !strstr(warnings, "error"));
  OK(forebay_kernel_create(module, "add", &kernel));
  OK(forebay_constant_create(module, stream, "addend", &addend));
  OK(forebay_module_destroy(module));
  REQUIRE(forebay_kernel_describe(kernel, 0, &info) == FOREBAY_OK && info.best_threads > 0);
  OK(forebay_constant_write(stream, addend, 0, &(int){100}, sizeof(int)));
  OK(forebay_error_log_create(stream, 4, &log));
  const uint64_t len = 500;
  int *x = new_ints(stream, 500, -3), *y = new_ints(stream, 500, 0);
  forebay_argument arguments[] = {{FOREBAY_ARGUMENT_WRITE, y, 0},
                                  {FOREBAY_ARGUMENT_READ, x + 1, 2000},
                                  {FOREBAY_ARGUMENT_VALUE, &len, 8},
                                  {FOREBAY_ARGUMENT_LOG, log, 0},
                                  {FOREBAY_ARGUMENT_CONSTANT, addend, 0}};
  FAILS(BOUNDS, forebay_launch(stream, kernel, &(forebay_grid){.items = len}, arguments, 5));
  arguments[1].pointer = x;
  FAILS(ARGUMENT, forebay_launch(stream, kernel, &(forebay_grid){.items = 1, .is_resident = true}, arguments, 5));
  OK(forebay_launch(stream, kernel, &(forebay_grid){.blocks = {2}, .threads = {32}}, arguments, 5));
  REQUIRE(int_at(stream, y + 499) == 94);
  FAILS(KERNEL, forebay_error_log_check(stream, log));
  REQUIRE(strstr(forebay_last_error(), "500 errors: code 77"));
  OK(forebay_free(stream, x));
  OK(forebay_free(stream, y));
  OK(forebay_error_log_destroy(log));
  OK(forebay_constant_destroy(addend));
  OK(forebay_kernel_destroy(kernel));
}

static void count_up(size_t begin, size_t end, void *memory) {
  for (size_t i = begin; i < end; ++i) ((int *)memory)[i] += (int)i;
}

typedef struct {
  int *x, *y, *counts;
  forebay_stream *recorder;
} Captured;

static forebay_status copy_through_a_temporary(forebay_stream *recorder, void *user) {
  Captured *captured = user;
  forebay_stream *side;
  void *between;
  captured->recorder = recorder;
  FAILS(CAPTURE, forebay_stream_synchronize(recorder));
  FAILS(HANDLE, forebay_stream_destroy(recorder));
  FAILS(HANDLE, forebay_stream_destroy(stream));
  OK(forebay_alloc(recorder, 16, &between));
  OK(forebay_copy(recorder, between, captured->x, 16));
  OK(forebay_stream_fork(recorder, &side));
  OK(forebay_copy_batch(side, &(forebay_piece){captured->y, between, 16}, 1));
  OK(forebay_stream_destroy(side));
  OK(forebay_free(recorder, between));
  const forebay_argument use = {FOREBAY_ARGUMENT_WRITE, captured->counts, 0};
  return forebay_run_on_host(recorder, "count up", 100, 0, count_up, captured->counts, &use, 1);
}

static forebay_status copy_too_much(forebay_stream *recorder, void *memory) {
  return forebay_zero(recorder, memory, 17);
}

static void a_graph_replays_and_keeps_freed_memory(void) {
  Captured captured = {new_ints(stream, 4, 0), new_ints(stream, 4, 0), NULL, NULL};
  forebay_graph *graph = NULL;
  void *counts;
  bool is_native;
  OK(forebay_alloc_from(pool_named("pinned"), stream, 400, &counts));
  OK(forebay_zero(stream, captured.counts = counts, 400));
  FAILS(BOUNDS, forebay_capture(stream, "bad", copy_too_much, captured.x, &graph));
  REQUIRE(!graph && strstr(forebay_last_error(), "0..17"));
  OK(forebay_capture(stream, "two copies", copy_through_a_temporary, &captured, &graph));
  FAILS(HANDLE, forebay_stream_synchronize(captured.recorder));
  REQUIRE(forebay_graph_is_native(graph, &is_native) == FOREBAY_OK && !is_native);
  for (int round = 1; round <= 3; ++round) {
    OK(forebay_fill(stream, captured.x, &round, sizeof round, 4));
    if (round == 3) {
      OK(forebay_free(stream, captured.x));
      captured.x = new_ints(stream, 4, -1);
    }
    OK(forebay_replay(stream, graph));
    REQUIRE(int_at(stream, captured.y + 3) == round && int_at(stream, captured.counts + 99) == 99 * round);
  }
  OK(forebay_graph_destroy(graph));
  OK(forebay_free(stream, captured.x));
  OK(forebay_free(stream, captured.y));
  OK(forebay_free(stream, counts));
}

static void *ended_scratch;

static forebay_status fill_scratch(forebay_scope *scope, forebay_stream *queue, void *sums) {
  OK(forebay_scope_alloc(scope, "parts", 4000, &ended_scratch));
  OK(forebay_fill(queue, ended_scratch, &(int){7}, sizeof(int), 1000));
  return forebay_copy(queue, sums, ended_scratch, 16);
}

static void *allocate_from_another_thread(void *scope) {
  void *memory;
  FAILS(HANDLE, forebay_scope_alloc(scope, "stranger", 16, &memory));
  return NULL;
}

static forebay_status sum_in_batch(forebay_scope *scope, forebay_stream *queue, void *total) {
  void *sums, *refused;
  forebay_pointer_info info;
  pthread_t thread;
  OK(forebay_scope_alloc(scope, "sums", 16, &sums));
  OK(forebay_describe((char *)sums + 15, &info));
  REQUIRE(strcmp(info.name, "sums") == 0 && strcmp(info.pool, "default") == 0 && info.bytes == 16);
  FAILS(POINTER, forebay_free(queue, sums));
  FAILS(OUT_OF_MEMORY, forebay_scope_alloc(scope, "too much", 1 << 20, &refused));
  FAILS(ARGUMENT, forebay_job_output(scope, "no job", 16, &refused));
  REQUIRE(pthread_create(&thread, NULL, allocate_from_another_thread, scope) == 0 && pthread_join(thread, NULL) == 0);
  OK(forebay_scope_scratch(scope, fill_scratch, sums));
  FAILS(POINTER, forebay_describe(ended_scratch, &info));
  return forebay_copy(queue, total, sums, 16);
}

static void an_arena_lends_memory_for_a_scope(void) {
  forebay_arena *arena;
  forebay_arena_stats stats;
  forebay_named_memory largest;
  void *total;
  OK(forebay_arena_create(stream, NULL, 1 << 20, &arena));
  OK(forebay_arena_alloc(arena, stream, "total", 16, &total));
  for (int round = 0; round < 2; ++round) OK(forebay_arena_batch(arena, stream, sum_in_batch, total));
  OK(forebay_arena_read_stats(arena, &stats));
  OK(forebay_arena_read_name(arena, 0, &largest));
  REQUIRE(stats.names == 3 && stats.budget == 1 << 20 && strcmp(largest.name, "parts") == 0 &&
          largest.allocations == 2);
  OK(forebay_arena_destroy(arena));
  REQUIRE(int_at(stream, (int *)total + 3) == 7);
  OK(forebay_free(stream, total));
}

// Its input is pageable or pinned in turn, and its result replaces the second of the two values.
static forebay_status echo(forebay_scope *job, forebay_stream *compute, void *user) {
  int *values = user, pageable = values[0];
  void *input, *output;
  OK(forebay_job_input(job, "input", values[0] % 2 ? &pageable : values, sizeof(int), &input));
  OK(forebay_job_setting(job, "mode", "echo"));
  if (values[0] == 5) return forebay_set_error(FOREBAY_ERROR_CALLBACK, "five is unlucky");
  OK(forebay_job_output(job, "output", sizeof(int), &output));
  OK(forebay_copy(compute, output, input, sizeof(int)));
  return forebay_job_download(job, values + 1, output, sizeof(int));
}

static void a_pipeline_reports_batches_in_order_and_a_failure_spoils_only_its_own(void) {
  forebay_arena *arena;
  forebay_pipeline *pipeline;
  forebay_finished batch;
  void *pinned;
  OK(forebay_alloc_now(pool_named("pinned"), 20 * sizeof(int), &pinned));
  OK(forebay_arena_create(stream, NULL, 1 << 20, &arena));
  OK(forebay_pipeline_create(arena, 3, "dumps", &pipeline));
  int *values = pinned, finished = 0;
  for (int next = 0; finished < 10; ++next) {
    if (next < 10) values[2 * next] = next, values[2 * next + 1] = -1;
    const forebay_status status = next < 10 ? forebay_pipeline_submit(pipeline, echo, values + 2 * next, &batch)
                                            : forebay_pipeline_wait(pipeline, &batch);
    REQUIRE(batch.is_present == (next >= 3));
    if (!batch.is_present) continue;
    REQUIRE(batch.index == (uint64_t)finished && batch.user == values + 2 * finished);
    REQUIRE(finished == 5 ? status == FOREBAY_ERROR_CALLBACK && strstr(forebay_last_error(), "unlucky; its dump is")
                          : status == FOREBAY_OK && values[2 * finished + 1] == finished);
    ++finished;
  }
  REQUIRE(forebay_pipeline_poll(pipeline, &batch) == FOREBAY_OK && !batch.is_present);
  OK(forebay_pipeline_destroy(pipeline));
  OK(forebay_arena_destroy(arena));
  OK(forebay_free_now(pinned));
}

static forebay_status copy_a_page(forebay_stream *queue, void *memory) {
  return forebay_copy(queue, memory, (char *)memory + 4096, 4096);
}

static void timers_count_steps_and_copies(void) {
  forebay_timings *timings;
  forebay_timer timer;
  size_t count;
  const char *table;
  int *memory = new_ints(stream, 2048, 0);
  FAILS(ARGUMENT, forebay_timers_read(test_device(), &timings));
  OK(forebay_timers_start(test_device()));
  for (int round = 0; round < 3; ++round) OK(forebay_step(stream, "one page", copy_a_page, memory));
  OK(forebay_timers_stop(test_device(), &timings));
  REQUIRE(forebay_timings_count(timings, &count) == FOREBAY_OK && count == 2);
  for (size_t index = 0; index < count; ++index) {
    OK(forebay_timings_get(timings, index, &timer));
    REQUIRE(timer.calls == 3 && (timer.activity == FOREBAY_ACTIVITY_STEP
                                     ? strcmp(timer.name, "one page") == 0
                                     : timer.activity == FOREBAY_ACTIVITY_TRANSFER && timer.bytes == 3 * 4096));
  }
  REQUIRE(forebay_timings_table(timings, &table) == FOREBAY_OK && strstr(table, "one page"));
  OK(forebay_timings_write_timeline(timings, "timeline.json"));
  REQUIRE(remove("timeline.json") == 0);
  FAILS(FILE, forebay_timings_write_timeline(timings, "no/such/folder"));
  OK(forebay_timings_destroy(timings));
  OK(forebay_free(stream, memory));
}

int main(void) {
  stream = new_stream();
  RUN(a_compiled_kernel_runs_or_is_refused);
  RUN(a_graph_replays_and_keeps_freed_memory);
  RUN(an_arena_lends_memory_for_a_scope);
  RUN(a_pipeline_reports_batches_in_order_and_a_failure_spoils_only_its_own);
  RUN(timers_count_steps_and_copies);
  REQUIRE(live_bytes(pool_named("default")) == 0 && live_bytes(pool_named("pinned")) == 0);
  OK(forebay_stream_destroy(stream));
  return 0;
}
