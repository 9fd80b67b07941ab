// Redistribution, all-to-all and halo updates across the ranks of an MPI communicator.
//
// A *collective* call is made by every rank in the same order, and returns the same status and message on all. The
// exception is a bad handle, which leaves the rank no way to tell the others. Handles belong to the thread that made them.
#ifndef FOREBAY_EXCHANGE_H
#define FOREBAY_EXCHANGE_H

#include <mpi.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

// Statuses. They have the values of their namesakes in forebay.h.
enum {
  FOREBAY_EXCHANGE_OK = 0,
  FOREBAY_EXCHANGE_ERROR_ARGUMENT = 1,
  FOREBAY_EXCHANGE_ERROR_OUT_OF_MEMORY = 2,
  FOREBAY_EXCHANGE_ERROR_UNAVAILABLE = 6,
  FOREBAY_EXCHANGE_ERROR_DRIVER = 16,
  FOREBAY_EXCHANGE_ERROR_INTERNAL = 18
};
enum { FOREBAY_ROUTE_DEFAULT, FOREBAY_ROUTE_PAIRWISE, FOREBAY_ROUTE_ALL_TO_ALL, FOREBAY_ROUTE_NCCL };
enum { FOREBAY_CUT_SLAB, FOREBAY_CUT_PENCIL, FOREBAY_CUT_BRICK };
enum { FOREBAY_TILE_AXES = 12 };

typedef struct forebay_ranks forebay_ranks;
typedef struct forebay_exchange forebay_exchange;

// The global indices from `start` up to `end` on each axis. `order` has the axes as they lie in memory, slowest first.
typedef struct forebay_tile {
  size_t start[FOREBAY_TILE_AXES], end[FOREBAY_TILE_AXES], order[FOREBAY_TILE_AXES];
} forebay_tile;

// The ghost cells on both sides of one axis.
typedef struct forebay_ghosts {
  size_t width;
  int is_periodic;
} forebay_ghosts;

// Null, or a field that is zero, means the default.
typedef struct forebay_exchange_options {
  int route;
  // A node's ranks read each other's memory in groups of this many. With 1, none does.
  size_t share_among;
  // The largest count in one MPI call.
  size_t count_limit;
} forebay_exchange_options;

// The message of this thread's last failure, valid until its next.
const char *forebay_exchange_last_error(void);

// The share of `rank`. A slab is cut along `axis`, a pencil has it whole and fastest, and a brick ignores it.
int forebay_tile_cut(int cut, size_t axes, const size_t *shape, size_t axis, size_t ranks, size_t rank,
                     forebay_tile *tile);

// Collective. `device` is a name such as "host" or "cuda:0", or null for the best.
int forebay_ranks_create_f(MPI_Fint communicator, const char *device, forebay_ranks **ranks);
static inline int forebay_ranks_create(MPI_Comm communicator, const char *device, forebay_ranks **ranks) {
  return forebay_ranks_create_f(MPI_Comm_c2f(communicator), device, ranks);
}
// Collective on a GPU. Its plans and memory stay usable.
int forebay_ranks_destroy(forebay_ranks *ranks);

// Collective. Memory of the device that the node's other ranks read directly when it is an input.
int forebay_ranks_alloc(forebay_ranks *ranks, size_t bytes, void **pointer);
// Not collective. The memory goes back at the first collective call on `ranks` after all have freed theirs.
int forebay_ranks_free(void *pointer);

// Time each phase, and write a timeline for ui.perfetto.dev.
int forebay_ranks_start_timers(forebay_ranks *ranks);
int forebay_ranks_stop_timers(forebay_ranks *ranks, const char *timeline_path);

// Collective. Each list of tiles lies end to end in its buffer, and all ranks' tiles cover the array exactly once.
int forebay_exchange_redistribute(forebay_ranks *ranks, size_t element_bytes, size_t axes, const size_t *shape,
                                  size_t from_count, const forebay_tile *from, size_t to_count, const forebay_tile *to,
                                  const forebay_exchange_options *options, forebay_exchange **plan);
// Collective. Sends `counts[r]` elements to rank r. If `received` is not null, it gets the count from each rank.
int forebay_exchange_all_to_all(forebay_ranks *ranks, size_t element_bytes, size_t rank_count, const size_t *counts,
                                size_t *received, const forebay_exchange_options *options, forebay_exchange **plan);
// Collective. The field is `tile` with ghost cells on all sides.
int forebay_exchange_halo(forebay_ranks *ranks, size_t element_bytes, size_t axes, const size_t *shape,
                          const forebay_tile *tile, const forebay_ghosts *ghosts,
                          const forebay_exchange_options *options, forebay_exchange **plan);
// It first ends an exchange that has been started.
int forebay_exchange_destroy(forebay_exchange *plan);

// The sizes of this rank's buffers. A halo's field is its output, and it has no input.
int forebay_exchange_bytes(forebay_exchange *plan, size_t *output_bytes, size_t *input_bytes);

// Collective. The buffers are the device's memory, and the output is complete on return. On a GPU the exchange
// follows the work on `stream`, a native handle. On the host `stream` is null, and the input is ready.
int forebay_exchange_run(forebay_exchange *plan, void *output, size_t output_bytes, const void *input,
                         size_t input_bytes, void *stream);
// Collective. Begins the same. Keep the buffers and the stream, and leave the buffers alone, until the finish, which
// reports any fault.
int forebay_exchange_start(forebay_exchange *plan, void *output, size_t output_bytes, const void *input,
                           size_t input_bytes, void *stream);
// Does what it can without waiting. With MPI_THREAD_MULTIPLE a thread does the work, and this only asks.
int forebay_exchange_progress(forebay_exchange *plan, int *has_ended);
int forebay_exchange_finish(forebay_exchange *plan);

#ifdef __cplusplus
}
#endif
#endif
