// Run under mpirun. With the argument "threads", it asks for MPI_THREAD_MULTIPLE.
#include <forebay_exchange.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(holds) \
  ((holds) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, forebay_exchange_last_error()), MPI_Abort(MPI_COMM_WORLD, 1)))
#define OK(call) CHECK((call) == FOREBAY_EXCHANGE_OK)
#define REFUSED(call, words) CHECK((call) == FOREBAY_EXCHANGE_ERROR_ARGUMENT && strstr(forebay_exchange_last_error(), words))

enum { ROWS = 13, COLUMNS = 10 };
static const size_t shape[] = {ROWS, COLUMNS};
static forebay_ranks *ranks;
static int rank, count;

static void a_transposition_survives_bad_calls(int route, size_t share_among) {
  forebay_tile rows, columns;
  forebay_exchange *plan;
  forebay_exchange_options options = {route, share_among, 0};
  OK(forebay_tile_cut(FOREBAY_CUT_PENCIL, 2, shape, 1, count, rank, &rows));
  OK(forebay_tile_cut(FOREBAY_CUT_PENCIL, 2, shape, 0, count, rank, &columns));
  REFUSED(forebay_exchange_redistribute(ranks, 8, 2, shape, 1, rank ? &rows : NULL, 1, &columns, NULL, &plan), "`from` is null");
  REFUSED(forebay_exchange_redistribute(ranks, 8, 2, shape, rank != 0, &rows, 1, &columns, NULL, &plan), "gap");
  OK(forebay_exchange_redistribute(ranks, sizeof(double), 2, shape, 1, &rows, 1, &columns, &options, &plan));

  size_t output_bytes, input_bytes;
  void *shareable;
  OK(forebay_exchange_bytes(plan, &output_bytes, &input_bytes));
  OK(forebay_ranks_alloc(ranks, input_bytes, &shareable));
  double *input = shareable, *output = malloc(output_bytes);
  for (size_t at = 0; at < input_bytes / sizeof(double); at++) input[at] = rows.start[0] * COLUMNS + at;

  REFUSED(forebay_exchange_run(plan, rank ? output : NULL, output_bytes, input, input_bytes, NULL), "null");
  REFUSED(forebay_exchange_run(plan, rank ? output : input, output_bytes, input, input_bytes, NULL), "overlaps");
  REFUSED(forebay_exchange_finish(plan), "not been started");
  OK(forebay_exchange_start(plan, output, output_bytes, input, input_bytes, NULL));
  REFUSED(forebay_exchange_start(plan, output, output_bytes, input, input_bytes, NULL), "not finished");
  for (int has_ended = 0; !has_ended;) OK(forebay_exchange_progress(plan, &has_ended));
  OK(forebay_exchange_finish(plan));
  for (size_t at = 0; at < output_bytes / sizeof(double); at++)
    CHECK(output[at] == at % ROWS * COLUMNS + columns.start[1] + at / ROWS);

  OK(forebay_exchange_start(plan, output, output_bytes, input, input_bytes, NULL));
  OK(forebay_exchange_destroy(plan));
  REFUSED(forebay_exchange_destroy(plan), "handle");
  OK(forebay_ranks_free(shareable));
  REFUSED(forebay_ranks_free(shareable), "handle");
  free(output);
}

static void each_phase_is_on_the_timeline(void) {
  size_t counts[16], received[16];
  int sent[16], arrived[16];
  forebay_exchange *plan;
  char path[32], timeline[1 << 16] = "";
  for (int peer = 0; peer < count; peer++) counts[peer] = 1, sent[peer] = 100 * rank + peer;
  OK(forebay_exchange_all_to_all(ranks, sizeof(int), count, counts, received, NULL, &plan));
  OK(forebay_ranks_start_timers(ranks));
  OK(forebay_exchange_run(plan, arrived, count * sizeof(int), sent, count * sizeof(int), NULL));
  for (int peer = 0; peer < count; peer++) CHECK(received[peer] == 1 && arrived[peer] == 100 * peer + rank);
  snprintf(path, sizeof path, "timeline-%d.json", rank);
  OK(forebay_ranks_stop_timers(ranks, path));
  FILE *file = fopen(path, "r");
  CHECK(file && fread(timeline, 1, sizeof timeline - 1, file) && !fclose(file));
  CHECK(strstr(timeline, "exchange: self copy") && strstr(timeline, "exchange: transport"));
  OK(forebay_exchange_destroy(plan));
}

int main(int argc, char **argv) {
  int provided;
  MPI_Init_thread(&argc, &argv, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  REFUSED(forebay_ranks_create(MPI_COMM_NULL, "host", &ranks), "null");
  CHECK(forebay_ranks_create(MPI_COMM_WORLD, rank ? "host" : "abacus", &ranks) == FOREBAY_EXCHANGE_ERROR_UNAVAILABLE);
  OK(forebay_ranks_create(MPI_COMM_WORLD, "host", &ranks));
  REFUSED(forebay_exchange_finish((forebay_exchange *)ranks), "handle");
  a_transposition_survives_bad_calls(FOREBAY_ROUTE_DEFAULT, 0);
  a_transposition_survives_bad_calls(FOREBAY_ROUTE_PAIRWISE, 1);
  a_transposition_survives_bad_calls(FOREBAY_ROUTE_ALL_TO_ALL, 1);
  each_phase_is_on_the_timeline();
  OK(forebay_ranks_destroy(ranks));
  return MPI_Finalize();
}
