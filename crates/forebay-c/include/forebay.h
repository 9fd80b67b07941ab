/* Forebay's C interface. cbindgen makes this file from the crate forebay-c; do not edit it. */

#ifndef FOREBAY_H
#define FOREBAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Handles. A null or destroyed one, or one of another type, is FOREBAY_ERROR_HANDLE. Destroying null does nothing.
typedef struct forebay_arena forebay_arena;
typedef struct forebay_constant forebay_constant;
typedef struct forebay_device forebay_device;
typedef struct forebay_error_log forebay_error_log;
typedef struct forebay_event forebay_event;
typedef struct forebay_graph forebay_graph;
typedef struct forebay_kernel forebay_kernel;
typedef struct forebay_mirror forebay_mirror;
typedef struct forebay_module forebay_module;
typedef struct forebay_pipeline forebay_pipeline;
typedef struct forebay_pool forebay_pool;
typedef struct forebay_scope forebay_scope;
typedef struct forebay_stream forebay_stream;
typedef struct forebay_timings forebay_timings;
typedef struct forebay_report forebay_report;

// The room for a name in a record, with its terminating zero.
#define FOREBAY_NAME_BYTES 256

// What every call returns. One that is refused for its arguments has changed nothing, its outputs included.
typedef int32_t forebay_status;

// What a device is and what it can do.
typedef struct forebay_device_info {
  // What opens it, such as "cuda:0".
  char name[FOREBAY_NAME_BYTES];
  // The maker's name for the hardware.
  char model[FOREBAY_NAME_BYTES];
  // Such as "sm_90".
  char architecture[FOREBAY_NAME_BYTES];
  // The driver and its version.
  char driver[FOREBAY_NAME_BYTES];
  // Bytes of memory.
  uint64_t total_memory;
  // Multiprocessors, or the host's threads.
  uint32_t compute_units;
  // Threads in a warp or wavefront.
  uint32_t warp_threads;
  // If not, a pointer to its memory is a number that only Forebay's calls can use. Adding to it still works.
  bool has_pointers;
  // Whether the host can address its memory.
  bool shares_host_memory;
  // Whether it can have a pool of FOREBAY_SPACE_MANAGED.
  bool has_managed_memory;
} forebay_device_info;

// Which stream's work the device prefers. It orders nothing.
typedef uint32_t forebay_priority;

// Runs on another thread. Calls that need the driver fail there.
typedef void (*forebay_callback)(void *user);

// What memory a pool serves.
typedef uint32_t forebay_space;

// When a kernel's writes must become visible to the host and to other devices.
typedef uint32_t forebay_coherence;

// Who can address some memory.
typedef uint32_t forebay_memory_kind;

// Gives a chunk that nothing else uses and no work is pending on, or null if there is no room.
typedef void *(*forebay_allocate_chunk)(size_t bytes, void *user);

// Takes back a chunk whose work has completed.
typedef void (*forebay_free_chunk)(void *chunk, size_t bytes, void *user);

// All zeros are the defaults. Sizes are in bytes.
typedef struct forebay_pool_options {
  // What memory it serves.
  forebay_space space;
  // What that memory must guarantee.
  forebay_coherence coherence;
  // The most that it may reserve, or zero for no limit.
  uint64_t limit;
  // A power of two up to 2 MiB, or zero for 256.
  uint64_t alignment;
  // How much to reserve at once.
  uint64_t reserve;
  // With `has_retention`: whenever the host waits, it gives back idle memory until it holds no more than this.
  uint64_t retention;
  // Otherwise it keeps everything until it is trimmed or another pool is short.
  bool has_retention;
  // Takes ordinary driver allocations and moves no pages, as forebay_export and some RDMA libraries need.
  bool plain_chunks;
  // Check mode, which FOREBAY_CHECK=1 sets for every pool.
  bool check;
  // For FOREBAY_SPACE_HOST: does without transparent huge pages.
  bool no_huge_pages;
  // For FOREBAY_SPACE_HOST: keeps the memory on `numa_node`.
  bool has_numa_node;
  // See `has_numa_node`.
  uint32_t numa_node;
  // For FOREBAY_SPACE_FILE and FOREBAY_SPACE_SHARED.
  const char *path;
  // For FOREBAY_SPACE_SHARED, and the size of `region`.
  uint64_t bytes;
  // For FOREBAY_SPACE_LENT, as are all that follow. It must outlive the pool, its streams and its allocations.
  void *region;
  // What the region or the chunks are.
  forebay_memory_kind kind;
  // A power of two that every chunk begins at a multiple of, or zero if there is none to promise.
  uint32_t chunk_alignment;
  // It must not allocate from this pool.
  forebay_allocate_chunk allocate_chunk;
  // Its counterpart.
  forebay_free_chunk free_chunk;
  // What both are given.
  void *user;
} forebay_pool_options;

// What a pool serves.
typedef struct forebay_pool_info {
  // The device whose streams can use it.
  forebay_device *device;
  // Who can address its memory.
  forebay_memory_kind kind;
  // Whether the host can.
  bool is_on_host;
} forebay_pool_info;

// A pool's counters. Sizes are in bytes.
typedef struct forebay_pool_stats {
  // Allocations so far, empty ones aside.
  uint64_t allocations;
  // Those that ran out of memory.
  uint64_t failures;
  // The size of all live allocations, as they were asked for.
  uint64_t live_bytes;
  // The most that that has been.
  uint64_t peak_live_bytes;
  // What the pool holds from the driver, live or idle.
  uint64_t reserved_bytes;
  // The most that that has been.
  uint64_t peak_reserved_bytes;
  // Pages and chunks that the pool has asked the driver for.
  uint64_t driver_allocations;
  // Times that a page was mapped at a new address.
  uint64_t pages_moved;
  // The time that that took.
  double page_move_seconds;
} forebay_pool_stats;

// Runs on a thread whose allocation is about to fail. It returns true if it has made room, for another try.
typedef bool (*forebay_out_of_memory_hook)(uint64_t asked_bytes, void *user);

// The allocation that a pointer lies in.
typedef struct forebay_pointer_info {
  // Where it begins.
  void *base;
  // Its size, as it was asked for.
  size_t bytes;
  // The device whose streams can use it.
  forebay_device *device;
  // The space of its pool, or FOREBAY_SPACE_LENT if it has none.
  forebay_space space;
  // Who can address it.
  forebay_memory_kind kind;
  // The name of its pool, or nothing.
  char pool[FOREBAY_NAME_BYTES];
  // What forebay_set_name or its arena calls it, or nothing.
  char name[FOREBAY_NAME_BYTES];
} forebay_pointer_info;

// Names an allocation for other processes of the same machine. Send all of it.
typedef struct forebay_ticket {
  // How many of `bytes` are in use.
  uint64_t len;
  // Only the same version of Forebay can read them.
  uint8_t bytes[248];
} forebay_ticket;

// One copy of a batch.
typedef struct forebay_piece {
  // The first byte written.
  void *to;
  // The first byte read.
  const void *from;
  // It may be zero.
  size_t bytes;
} forebay_piece;

// One copy of a batch between two allocations. All three count bytes.
typedef struct forebay_part {
  // Where it begins in the destination.
  size_t to;
  // Where it begins in the source.
  size_t from;
  // It may be zero.
  size_t bytes;
} forebay_part;

// A box, and where its elements lie at both ends of a copy. Strides count elements.
typedef struct forebay_shape {
  // The length of each of the three arrays.
  size_t rank;
  // The number of indices on each axis.
  const size_t *extents;
  // No two elements may coincide.
  const size_t *to_strides;
  // A stride of zero repeats an element.
  const size_t *from_strides;
  // The size of an element of the destination.
  size_t to_element_bytes;
  // The same size; or one is 4 and the other 8, to convert between float and double.
  size_t from_element_bytes;
} forebay_shape;

// One side of a mirror, or a place for managed memory.
typedef uint32_t forebay_location;

// A hint about managed memory. It changes speed, never results.
typedef uint32_t forebay_advice;

// A text that a compiler reads.
typedef struct forebay_source_file {
  // What messages and #include lines call it.
  const char *name;
  // Its contents.
  const char *text;
} forebay_source_file;

// Kernels as text. They may include forebay_kernel.h.
typedef struct forebay_source {
  // The file to compile.
  struct forebay_source_file main;
  // More files that it may include.
  const struct forebay_source_file *headers;
  // How many.
  size_t header_count;
  // The compiler's own, such as "-DSIZE=4".
  const char **options;
  // How many.
  size_t option_count;
} forebay_source;

// What a kernel needs, and how it can be launched.
typedef struct forebay_kernel_info {
  // Of each thread, or zero if the driver does not tell.
  uint32_t registers;
  // Bytes of each thread's stack and spills.
  uint32_t local_bytes;
  // Bytes of shared memory that each block declares.
  uint32_t static_shared_bytes;
  // The most that a launch can add to those.
  uint32_t most_dynamic_shared_bytes;
  // The most threads in a block.
  uint32_t most_threads;
  // The block size that keeps the most threads resident.
  uint32_t best_threads;
  // How many such blocks the device runs at once.
  uint32_t resident_blocks;
} forebay_kernel_info;

// The threads of a launch. Set `items`, `blocks` or `is_resident`; with all zero, nothing is queued.
typedef struct forebay_grid {
  // A thread for each item, and some more to fill the last block.
  size_t items;
  // Exactly these blocks. After the first, zero counts as one.
  uint32_t blocks[3];
  // The threads of a block, likewise. Without `blocks` only the first counts, and zero picks the best.
  uint32_t threads[3];
  // Dynamic shared memory of each block.
  uint32_t shared_bytes;
  // As many blocks as the device runs at once.
  bool is_resident;
} forebay_grid;

// What an argument's `pointer` is.
typedef uint32_t forebay_argument_kind;

// One argument of a kernel. Its memory is ordered with other streams, and kept alive by a graph.
typedef struct forebay_argument {
  // What it is.
  forebay_argument_kind kind;
  // The value's place, the memory or the handle.
  const void *pointer;
  // The size of a value or of memory. For memory, zero means the rest of its allocation.
  size_t bytes;
} forebay_argument;

// Works on the items from `begin` up to `end`, beside other threads. Calls that need the driver fail there.
typedef void (*forebay_host_kernel)(size_t begin, size_t end, void *user);

// Queues work on `stream`, before the call that it was given to returns. That call passes a failure on.
typedef forebay_status (*forebay_stream_work)(forebay_stream *stream, void *user);

// Allocates from `scope` and queues work on `stream`. Both handles end when it returns, and the scope's is for this
// thread alone. The call that it was given to passes a failure on.
typedef forebay_status (*forebay_scope_work)(forebay_scope *scope, forebay_stream *stream, void *user);

// An arena's use. Sizes are in bytes.
typedef struct forebay_arena_stats {
  // Its size.
  uint64_t budget;
  // What no batch can have.
  uint64_t permanent_bytes;
  // The most that permanent memory and one batch have taken.
  uint64_t peak_bytes;
  // How many names it has seen.
  size_t names;
} forebay_arena_stats;

// The allocations of one name in an arena.
typedef struct forebay_named_memory {
  // What they were allocated as.
  char name[FOREBAY_NAME_BYTES];
  // How many there have been.
  uint64_t allocations;
  // Their size now.
  uint64_t live_bytes;
  // The most that that has been.
  uint64_t peak_bytes;
} forebay_named_memory;

// Which way forebay_mirrors_refresh moves a mirror.
typedef uint32_t forebay_role;

// The bytes that a mirror's next move copies.
typedef struct forebay_staleness {
  // The side that is behind.
  forebay_location side;
  // The first of them.
  size_t offset;
  // Zero if both sides are up to date.
  size_t bytes;
} forebay_staleness;

// A batch whose work has completed, or none.
typedef struct forebay_finished {
  // Whether there is one.
  bool is_present;
  // How many batches came before it.
  uint64_t index;
  // What it was submitted with.
  void *user;
} forebay_finished;

// What kind of work a timer measures.
typedef uint32_t forebay_activity;

// The sum of all work of one name.
typedef struct forebay_timer {
  // The kernel's, step's or graph's name, or the copy's direction.
  char name[FOREBAY_NAME_BYTES];
  // What kind of work it is.
  forebay_activity activity;
  // How often it ran.
  uint64_t calls;
  // How long it ran in all.
  double seconds;
  // The bytes copied, or the sizes of the memory that a kernel or graph was given.
  uint64_t bytes;
} forebay_timer;

// Which live allocations a pool lists.
typedef uint32_t forebay_tracking;

// The live allocations of one name in one pool. Sizes are in bytes.
typedef struct forebay_holder {
  // What forebay_set_name gave them.
  char name[FOREBAY_NAME_BYTES];
  // How many are live.
  uint64_t blocks;
  // Their size, as it was asked for.
  uint64_t live_bytes;
  // The most that that has been.
  uint64_t peak_bytes;
  // What they take of the pool, with their padding and any guards.
  uint64_t reserved_bytes;
} forebay_holder;

// A live allocation.
typedef struct forebay_live_block {
  // Empty if it has none.
  char name[FOREBAY_NAME_BYTES];
  // Its pointer as a number, on a device that has pointers.
  uint64_t address;
  // Its size, as it was asked for.
  uint64_t bytes;
} forebay_live_block;

// Success.
#define FOREBAY_OK 0

// An argument is null or out of range, or a size overflows.
#define FOREBAY_ERROR_ARGUMENT 1

// A pool or an arena has no room.
#define FOREBAY_ERROR_OUT_OF_MEMORY 2

// A handle is null, destroyed, of another type, or in use by another call.
#define FOREBAY_ERROR_HANDLE 3

// A pointer is foreign, already freed, or not the start of an allocation where it must be.
#define FOREBAY_ERROR_POINTER 4

// A range goes past the end of its allocation.
#define FOREBAY_ERROR_BOUNDS 5

// There is no such device or pool, or it cannot be opened.
#define FOREBAY_ERROR_UNAVAILABLE 6

// The device cannot do that.
#define FOREBAY_ERROR_UNSUPPORTED 7

// An argument belongs to another device.
#define FOREBAY_ERROR_WRONG_DEVICE 8

// The work did not finish in time, and is still queued.
#define FOREBAY_ERROR_TIMEOUT 9

// That cannot be done while a graph is being captured.
#define FOREBAY_ERROR_CAPTURE 10

// A kernel's source does not compile. The message has the compiler's log.
#define FOREBAY_ERROR_COMPILE 11

// A kernel reported an error to its log.
#define FOREBAY_ERROR_KERNEL 12

// A kernel faulted or is stuck, and the device can run nothing more.
#define FOREBAY_ERROR_FAULT 13

// No driver may be called in a callback, in a forked child, or while the process exits.
#define FOREBAY_ERROR_FORBIDDEN 14

// A file could not be read or written.
#define FOREBAY_ERROR_FILE 15

// The driver failed.
#define FOREBAY_ERROR_DRIVER 16

// For your own callbacks to return. Forebay passes any status of theirs on.
#define FOREBAY_ERROR_CALLBACK 17

// A fault in Forebay itself.
#define FOREBAY_ERROR_INTERNAL 18

// Check mode has found an overrun or a write after free.
#define FOREBAY_ERROR_CORRUPTED 19

// The driver's default.
#define FOREBAY_PRIORITY_NORMAL 0

// The lowest that the device has.
#define FOREBAY_PRIORITY_LOW 1

// The highest.
#define FOREBAY_PRIORITY_HIGH 2

// The device's own.
#define FOREBAY_SPACE_DEVICE 0

// Host memory that kernels can address, and that copies without blocking.
#define FOREBAY_SPACE_PINNED 1

// Memory that the driver moves to whoever uses it.
#define FOREBAY_SPACE_MANAGED 2

// Plain host memory.
#define FOREBAY_SPACE_HOST 3

// Unnamed files in the folder `path`, mapped.
#define FOREBAY_SPACE_FILE 4

// A new segment of `bytes`, which other processes can open by the name `path`.
#define FOREBAY_SPACE_SHARED 5

// Memory of yours: the `bytes` at `region`, or else chunks from `allocate_chunk`.
#define FOREBAY_SPACE_LENT 6

// The device alone, unless it shares the host's memory.
#define FOREBAY_MEMORY_DEVICE 0

// Both; it stays on the host.
#define FOREBAY_MEMORY_PINNED 1

// Both; the driver moves it.
#define FOREBAY_MEMORY_MANAGED 2

// The host alone, unless the device shares the host's memory.
#define FOREBAY_MEMORY_PAGEABLE 3

// Whatever the memory has.
#define FOREBAY_COHERENCE_ANY 0

// Once it has completed.
#define FOREBAY_COHERENCE_COARSE 1

// While it runs, after a system-wide fence.
#define FOREBAY_COHERENCE_FINE 2

// Those that have been named.
#define FOREBAY_TRACK_NAMED 0

// All. It reports those that are still live when it closes.
#define FOREBAY_TRACK_BLOCKS 1

// The same, each with a backtrace.
#define FOREBAY_TRACK_BACKTRACES 2

// The host's memory.
#define FOREBAY_ON_HOST 0

// The device's.
#define FOREBAY_ON_DEVICE 1

// Each reader keeps a copy. The location is ignored.
#define FOREBAY_ADVICE_READ_MOSTLY 0

// It stays at the location if others can reach it there.
#define FOREBAY_ADVICE_PREFERRED_LOCATION 1

// It stays mapped for the location wherever it is.
#define FOREBAY_ADVICE_ACCESSED_BY 2

// A value of `bytes`, which is read now.
#define FOREBAY_ARGUMENT_VALUE 0

// Forebay's memory, which is passed as a pointer and read.
#define FOREBAY_ARGUMENT_READ 1

// The same, and it may be written.
#define FOREBAY_ARGUMENT_WRITE 2

// Forebay's memory that is not passed, but reached through other memory.
#define FOREBAY_ARGUMENT_INDIRECT 3

// A forebay_constant that the kernel reads.
#define FOREBAY_ARGUMENT_CONSTANT 4

// A forebay_error_log.
#define FOREBAY_ARGUMENT_LOG 5

// A pipeline's forebay_scope, for the log of that batch.
#define FOREBAY_ARGUMENT_JOB_LOG 6

// Both ways.
#define FOREBAY_ROLE_BOTH 0

// To the device.
#define FOREBAY_ROLE_INPUT 1

// To the host.
#define FOREBAY_ROLE_OUTPUT 2

// All that a forebay_step queued.
#define FOREBAY_ACTIVITY_STEP 0

// A launch, or a function on the host.
#define FOREBAY_ACTIVITY_KERNEL 1

// A replay.
#define FOREBAY_ACTIVITY_GRAPH 2

// A copy or a batch, named by its direction.
#define FOREBAY_ACTIVITY_TRANSFER 3

// A fill, a callback and the like.
#define FOREBAY_ACTIVITY_OTHER 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last failed call failed. It is never null, and lasts until the next one fails.
const char *forebay_last_error(void);

// Sets this thread's message and returns `status`, for a callback that fails.
forebay_status forebay_set_error(forebay_status status, const char *message);

// The library's version, such as "0.1.0".
const char *forebay_version(void);

// How many devices there are, of all back ends, the host included.
forebay_status forebay_device_count(size_t *count);

// Describes one of them without opening it. The most preferred come first.
forebay_status forebay_device_list(size_t index, struct forebay_device_info *info);

// Opens a device by name, such as "host" or "cuda:1". Null means the one in FOREBAY_DEVICE, or else the best.
// A device has one handle, which lasts as long as the process.
forebay_status forebay_device_open(const char *name, forebay_device **device);

// Describes an open device.
forebay_status forebay_device_describe(forebay_device *device, struct forebay_device_info *info);

// Its free bytes by the driver's count. What pools hold idle is not free.
forebay_status forebay_device_free_memory(forebay_device *device, uint64_t *bytes);

// Waits for all work on the device, other libraries' too.
forebay_status forebay_device_synchronize(forebay_device *device);

// Waits, for at most so long, for the work on every created or adopted stream.
forebay_status forebay_device_synchronize_timeout(forebay_device *device, double seconds);

// Makes each launch and replay wait for its work, so that the call that fails is the one at fault.
forebay_status forebay_device_set_debug(forebay_device *device, bool is_on);

// Limits how long one operation may run while the host waits. Zero lifts the limit.
forebay_status forebay_device_set_watchdog(forebay_device *device, double seconds);

// Starts or stops the collection of the vendor's profiler.
forebay_status forebay_device_set_profiling(forebay_device *device, bool is_on);

// A new stream that is ordered with no other, and allocates from the device's default pool.
forebay_status forebay_stream_create(forebay_device *device, forebay_stream **stream);

// The same with a priority, and with a pool of its own unless that is null.
forebay_status forebay_stream_create_with(forebay_device *device,
                                          forebay_priority priority,
                                          forebay_pool *pool,
                                          forebay_stream **stream);

// Takes in a cudaStream_t, hipStream_t or cl_command_queue of yours, which must outlive the result. If you capture a
// graph on it, no Forebay call on this device may overlap the call that begins the capture.
forebay_status forebay_stream_adopt(forebay_device *device,
                                    void *native,
                                    forebay_stream **stream);

// A new stream with the same pool, whose work follows all that is queued here so far. In a capture it is part of the graph.
forebay_status forebay_stream_fork(forebay_stream *stream,
                                   forebay_stream **side);

// Destroys a stream, or ends an adoption. It does not wait, and queued work still runs.
forebay_status forebay_stream_destroy(forebay_stream *stream);

// The vendor's handle, to queue your own kernels with. Every later free on this stream covers them.
forebay_status forebay_stream_native(forebay_stream *stream, void **native);

// The device that runs it.
forebay_status forebay_stream_device(forebay_stream *stream, forebay_device **device);

// Makes its later work wait for all that is queued on `other` so far, without blocking the host.
forebay_status forebay_stream_follow(forebay_stream *stream, forebay_stream *other);

// Whether all queued work has completed. It does not block.
forebay_status forebay_stream_is_idle(forebay_stream *stream, bool *is_idle);

// Waits for all queued work.
forebay_status forebay_stream_synchronize(forebay_stream *stream);

// The same, for at most so long.
forebay_status forebay_stream_synchronize_timeout(forebay_stream *stream, double seconds);

// Runs `callback` after earlier work and before later work.
forebay_status forebay_stream_callback(forebay_stream *stream, forebay_callback callback, void *user);

// A new event that marks the end of the work queued so far. It may outlive the stream.
forebay_status forebay_event_record(forebay_stream *stream, bool is_timed, forebay_event **event);

// Destroys an event. Waits for it that are already queued still hold.
forebay_status forebay_event_destroy(forebay_event *event);

// Makes the stream's later work wait for the event, without blocking the host.
forebay_status forebay_stream_wait(forebay_stream *stream, forebay_event *event);

// Whether the work before it has completed. It does not block.
forebay_status forebay_event_is_complete(forebay_event *event, bool *is_complete);

// Waits for the work before it.
forebay_status forebay_event_synchronize(forebay_event *event);

// The same, for at most so long.
forebay_status forebay_event_synchronize_timeout(forebay_event *event, double seconds);

// Waits for two timed events, and gives the device's time between them.
forebay_status forebay_event_elapsed(forebay_event *start, forebay_event *end, double *seconds);

// The pool of that name. Every device has "default", "pinned" and "host", and "managed" if it has such memory.
forebay_status forebay_pool_find(forebay_device *device,
                                 const char *name,
                                 forebay_pool **pool);

// A new pool, under a name that the device has no other of. Null options are the defaults.
forebay_status forebay_pool_create(forebay_device *device,
                                   const char *name,
                                   const struct forebay_pool_options *options,
                                   forebay_pool **pool);

// Ends the handle and frees the name. Its memory goes back once its last allocation and stream are gone.
forebay_status forebay_pool_destroy(forebay_pool *pool);

// Describes it.
forebay_status forebay_pool_describe(forebay_pool *pool, struct forebay_pool_info *info);

// Reads its counters.
forebay_status forebay_pool_read_stats(forebay_pool *pool, struct forebay_pool_stats *stats);

// Lowers its peaks to their present values.
forebay_status forebay_pool_reset_peaks(forebay_pool *pool);

// Grows the pool until it holds at least `bytes`.
forebay_status forebay_pool_reserve(forebay_pool *pool, uint64_t bytes);

// Gives idle memory back, and waits for its work, until the pool holds at most `kept_bytes`.
forebay_status forebay_pool_trim(forebay_pool *pool, uint64_t kept_bytes);

// Changes the limit, which must cover the live bytes. Zero is none.
forebay_status forebay_pool_set_limit(forebay_pool *pool, uint64_t bytes);

// Changes what the pool keeps whenever the host waits for the device. UINT64_MAX is everything.
forebay_status forebay_pool_set_retention(forebay_pool *pool, uint64_t bytes);

// Sets the hook, in place of any earlier one.
forebay_status forebay_pool_set_out_of_memory_hook(forebay_pool *pool,
                                                   forebay_out_of_memory_hook hook,
                                                   void *user);

// Allocates from the stream's pool, as cudaMallocAsync does: work that is queued on this stream from now on may use
// the memory, and so may whatever follows that. No bytes give null.
forebay_status forebay_alloc(forebay_stream *stream,
                             size_t bytes,
                             void **pointer);

// The same from any pool of the stream's device.
forebay_status forebay_alloc_from(forebay_pool *pool, forebay_stream *stream, size_t bytes, void **pointer);

// Allocates as cudaMalloc does: every stream may use the memory at once, and so may the host if it can address it.
forebay_status forebay_alloc_now(forebay_pool *pool,
                                 size_t bytes,
                                 void **pointer);

// Frees as cudaFreeAsync does, on any stream of the device, without waiting. The memory is reused only behind all
// that is queued so far on this stream, on the one that allocated it and on those of forebay_use_on, and behind
// every copy and declared argument. Freeing null does nothing.
forebay_status forebay_free(forebay_stream *stream,
                            void *pointer);

// Frees as cudaFree does: it first waits for all work on the device, other libraries' too.
forebay_status forebay_free_now(void *pointer);

// Declares that your own work on `stream` uses the allocation around `pointer`, so that its free covers that stream
// too. It makes no stream wait.
forebay_status forebay_use_on(forebay_stream *stream,
                              const void *pointer);

// Replaces an allocation with one of `bytes` from the same pool, in stream order, and keeps the bytes that fit.
// Null stands for an empty allocation of the stream's pool.
forebay_status forebay_resize(forebay_stream *stream,
                              void **pointer,
                              size_t bytes);

// Replaces an allocation with a copy in `pool`, which may be of any space and device.
forebay_status forebay_move_to(forebay_stream *stream, void **pointer, forebay_pool *pool);

// Describes the allocation around any pointer.
forebay_status forebay_describe(const void *pointer, struct forebay_pointer_info *info);

// Names the allocation around a pointer.
forebay_status forebay_set_name(const void *pointer, const char *name);

// The size of an array, unless that overflows. A negative extent counts as zero, as in Fortran.
forebay_status forebay_array_bytes(size_t element_bytes, const int64_t *extents, size_t rank, size_t *bytes);

// Makes memory of yours an allocation that copies check and order. Freeing it waits for its work and forgets it; the
// memory stays yours, and must last until then.
forebay_status forebay_wrap(forebay_stream *stream,
                            void *pointer,
                            size_t bytes,
                            forebay_memory_kind kind);

// As forebay_wrap, for pageable memory, which is pinned until it is freed.
forebay_status forebay_register(forebay_stream *stream, void *pointer, size_t bytes);

// Waits for the copies and declared kernels on some memory, and names it for forebay_import. It must be from a pool
// of FOREBAY_SPACE_SHARED, or of the device with `plain_chunks`, and must outlive the other process's use.
forebay_status forebay_export(const void *pointer,
                              size_t bytes,
                              struct forebay_ticket *ticket);

// Maps what another process exported, until it is freed. Forebay orders nothing across processes.
forebay_status forebay_import(forebay_stream *stream, const struct forebay_ticket *ticket, void **pointer);

// Maps all of a segment of FOREBAY_SPACE_SHARED by its name, until it is freed. forebay_describe gives its size.
forebay_status forebay_open_shared(forebay_stream *stream,
                                   const char *name,
                                   void **pointer);

// Copies in stream order, in whichever direction the pointers call for. Each that is Forebay's must have `bytes` left
// in its allocation, and any other is the host's. The ranges may overlap. The call is finished with pageable memory
// when it returns, and otherwise only queues the copy. Forebay's operations on the same bytes wait for each other,
// whatever their streams.
forebay_status forebay_copy(forebay_stream *stream,
                            void *to,
                            const void *from,
                            size_t bytes);

// The same, with the kind of memory that each end is if Forebay does not know it, as that from cudaMalloc.
forebay_status forebay_copy_foreign(forebay_stream *stream,
                                    void *to,
                                    forebay_memory_kind to_kind,
                                    const void *from,
                                    forebay_memory_kind from_kind,
                                    size_t bytes);

// Makes many copies in no order, with one kernel for thousands. None may write what any reads or another writes.
forebay_status forebay_copy_batch(forebay_stream *stream,
                                  const struct forebay_piece *pieces,
                                  size_t count);

// The same between two ends, at less cost. Parts that overlap in the destination are refused.
forebay_status forebay_copy_parts(forebay_stream *stream,
                                  void *to,
                                  const void *from,
                                  const struct forebay_part *parts,
                                  size_t count);

// Copies a strided box, which may transpose it and convert its elements.
forebay_status forebay_copy_shaped(forebay_stream *stream,
                                   void *to,
                                   const void *from,
                                   const struct forebay_shape *shape);

// Sets `count` elements to the `element_bytes` at `element`, which are read now.
forebay_status forebay_fill(forebay_stream *stream,
                            void *to,
                            const void *element,
                            size_t element_bytes,
                            size_t count);

// Sets bytes to zero.
forebay_status forebay_zero(forebay_stream *stream, void *to, size_t bytes);

// The same, with the kind of memory that it is if Forebay does not know it.
forebay_status forebay_zero_foreign(forebay_stream *stream, void *to, forebay_memory_kind kind, size_t bytes);

// Queues adding to `*counter` how many of `count` elements, of 1, 2 or 4 bytes, differ from `element`. The device
// must be able to address both allocations.
forebay_status forebay_count_differences(forebay_stream *stream,
                                         uint64_t *counter,
                                         const void *from,
                                         const void *element,
                                         size_t element_bytes,
                                         size_t count);

// Queues moving managed memory, so that its next user takes no page faults.
forebay_status forebay_prefetch(forebay_stream *stream,
                                const void *pointer,
                                size_t bytes,
                                forebay_location to);

// Gives or withdraws a hint about managed memory. It stays with the memory when that is freed.
forebay_status forebay_advise(forebay_stream *stream,
                              const void *pointer,
                              size_t bytes,
                              forebay_advice advice,
                              forebay_location at,
                              bool is_set);

// Compiles for the device and loads the result, which is cached on disk. The host runs no compiled kernels.
forebay_status forebay_module_compile(forebay_device *device,
                                      const struct forebay_source *source,
                                      forebay_module **module);

// Loads what a compiler made ahead of time, such as PTX, a cubin or a fatbin. Errors call it `name`.
forebay_status forebay_module_load(forebay_device *device,
                                   const char *name,
                                   const void *binary,
                                   size_t bytes,
                                   forebay_module **module);

// The compiler's warnings. Such a text lasts until this thread asks for the next.
forebay_status forebay_module_log(forebay_module *module, const char **text);

// It stays loaded until its last kernel, constant and graph are gone.
forebay_status forebay_module_destroy(forebay_module *module);

// A new handle to the kernel of that name.
forebay_status forebay_kernel_create(forebay_module *module, const char *name, forebay_kernel **kernel);

// Describes it, as launched with so much dynamic shared memory.
forebay_status forebay_kernel_describe(forebay_kernel *kernel,
                                       uint32_t shared_bytes,
                                       struct forebay_kernel_info *info);

// Its queued launches still run.
forebay_status forebay_kernel_destroy(forebay_kernel *kernel);

// The one handle to the constant array of that name.
forebay_status forebay_constant_create(forebay_module *module,
                                       forebay_stream *stream,
                                       const char *name,
                                       forebay_constant **constant);

// Sets its bytes from `offset` on, after the launches that were given it and before later ones.
forebay_status forebay_constant_write(forebay_stream *stream,
                                      forebay_constant *constant,
                                      size_t offset,
                                      const void *values,
                                      size_t bytes);

// Waits for its work.
forebay_status forebay_constant_destroy(forebay_constant *constant);

// A list with room for `capacity` errors, which kernels append to with fb_report.
forebay_status forebay_error_log_create(forebay_stream *stream, size_t capacity, forebay_error_log **log);

// Waits for the kernels that were given it, and empties it. It is FOREBAY_ERROR_KERNEL if they reported anything.
forebay_status forebay_error_log_check(forebay_stream *stream,
                                       forebay_error_log *log);

// It does not wait.
forebay_status forebay_error_log_destroy(forebay_error_log *log);

// Queues a kernel. The number and sizes of its arguments are checked where the driver tells them.
forebay_status forebay_launch(forebay_stream *stream,
                              forebay_kernel *kernel,
                              const struct forebay_grid *grid,
                              const struct forebay_argument *arguments,
                              size_t count);

// Queues a function on at most `threads` of the host's cores, or on all for zero. It finds its memory through `user`,
// which must last until it has run, in a graph every time. `uses`, which may be empty, declares that memory.
forebay_status forebay_run_on_host(forebay_stream *stream,
                                   const char *name,
                                   size_t items,
                                   size_t threads,
                                   forebay_host_kernel kernel,
                                   void *user,
                                   const struct forebay_argument *uses,
                                   size_t count);

// Runs `work` with a stream that queues nothing, and makes a graph of its copies, fills, launches, allocations and
// forks. Pageable sources and values are read now. Work on that stream's native handle is no part of the graph.
// The graph keeps the memory that its copies and arguments name, even if that is freed.
forebay_status forebay_capture(forebay_stream *stream,
                               const char *name,
                               forebay_stream_work work,
                               void *user,
                               forebay_graph **graph);

// Queues the graph's work on any stream of its device, in order with its earlier replays.
forebay_status forebay_replay(forebay_stream *stream, forebay_graph *graph);

// Whether the driver launches it as one. If not, each replay queues its calls one by one.
forebay_status forebay_graph_is_native(forebay_graph *graph, bool *is_native);

// Waits for its last replay.
forebay_status forebay_graph_destroy(forebay_graph *graph);

// Takes a fixed budget from `pool`, or from the stream's if that is null.
forebay_status forebay_arena_create(forebay_stream *stream,
                                    forebay_pool *pool,
                                    uint64_t budget,
                                    forebay_arena **arena);

// Its memory goes back to the pool once its permanent allocations and pipelines are gone too.
forebay_status forebay_arena_destroy(forebay_arena *arena);

// Allocates, in stream order, memory that outlasts batches. Freeing it waits for its work.
forebay_status forebay_arena_alloc(forebay_arena *arena,
                                   forebay_stream *stream,
                                   const char *name,
                                   size_t bytes,
                                   void **pointer);

// Runs `work` with all of the budget that is not permanent. It does not wait: the memory is reused in order.
forebay_status forebay_arena_batch(forebay_arena *arena,
                                   forebay_stream *stream,
                                   forebay_scope_work work,
                                   void *user);

// Allocates, in the order of the scope's stream, until the scope ends. It is not to be freed.
forebay_status forebay_scope_alloc(forebay_scope *scope, const char *name, size_t bytes, void **pointer);

// Runs `work` with a scope inside this one, whose memory is free again when it returns.
forebay_status forebay_scope_scratch(forebay_scope *scope, forebay_scope_work work, void *user);

// Reads its use so far.
forebay_status forebay_arena_read_stats(forebay_arena *arena, struct forebay_arena_stats *stats);

// Reads the use of one name. The largest peak comes first.
forebay_status forebay_arena_read_name(forebay_arena *arena,
                                       size_t index,
                                       struct forebay_named_memory *named);

// The same bytes on the host and on the device, of which only stale ones are moved. They begin arbitrary.
forebay_status forebay_mirror_create(forebay_stream *stream,
                                     forebay_role role,
                                     size_t bytes,
                                     forebay_mirror **mirror);

// A mirror of two allocations, which stay yours to free. `fresh` holds the present values, and no work of your own
// is pending on either.
forebay_status forebay_mirror_pair(forebay_role role,
                                   void *host,
                                   void *device,
                                   size_t bytes,
                                   forebay_location fresh,
                                   forebay_mirror **mirror);

// It does not wait.
forebay_status forebay_mirror_destroy(forebay_mirror *mirror);

// One side with the present values, to read until the mirror's next call: the host's at once, and the device's in the
// order of `stream`.
forebay_status forebay_mirror_read(forebay_mirror *mirror,
                                   forebay_stream *stream,
                                   forebay_location side,
                                   void **pointer);

// The same, to change the `bytes` at `offset`. The pointer is still that of the whole side.
forebay_status forebay_mirror_update(forebay_mirror *mirror,
                                     forebay_stream *stream,
                                     forebay_location side,
                                     size_t offset,
                                     size_t bytes,
                                     void **pointer);

// The same, to set all of it. Nothing is moved first.
forebay_status forebay_mirror_overwrite(forebay_mirror *mirror,
                                        forebay_stream *stream,
                                        forebay_location side,
                                        void **pointer);

// Says what is stale.
forebay_status forebay_mirror_stale(forebay_mirror *mirror, struct forebay_staleness *staleness);

// Brings one side of many mirrors up to date with one batch. Their roles pick which take part.
forebay_status forebay_mirrors_refresh(forebay_stream *stream,
                                       forebay_location side,
                                       forebay_mirror *const *mirrors,
                                       size_t count);

// Overlaps the upload, work and download of up to `depth` batches in an arena, or of 4 for zero. Unless `dump_folder`
// is null, a failed batch's inputs and settings go there.
forebay_status forebay_pipeline_create(forebay_arena *arena,
                                       size_t depth,
                                       const char *dump_folder,
                                       forebay_pipeline **pipeline);

// Abandons the batches that are under way. Their queued work still runs.
forebay_status forebay_pipeline_destroy(forebay_pipeline *pipeline);

// Has `work` queue the next batch. If `depth` are under way, it first waits for the oldest and reports that one.
// A failure with `finished->is_present` is that earlier batch's, and the new one has still been submitted.
forebay_status forebay_pipeline_submit(forebay_pipeline *pipeline,
                                       forebay_scope_work work,
                                       void *user,
                                       struct forebay_finished *finished);

// Waits for the oldest batch under way, if there is one, and reports it. It fails if that has.
forebay_status forebay_pipeline_wait(forebay_pipeline *pipeline, struct forebay_finished *finished);

// The same, only if that batch has finished.
forebay_status forebay_pipeline_poll(forebay_pipeline *pipeline, struct forebay_finished *finished);

// Uploads into the batch's memory, beside earlier batches' work. It is finished with pageable memory on return; a
// pinned allocation costs the host no copy, and must stay as it is until the batch has finished.
forebay_status forebay_job_input(forebay_scope *job,
                                 const char *name,
                                 const void *from,
                                 size_t bytes,
                                 void **pointer);

// Allocates memory that later batches stay clear of, so that its download does not hold them up.
forebay_status forebay_job_output(forebay_scope *job, const char *name, size_t bytes, void **pointer);

// Queues a download behind the batch's work so far, to be read once the batch has finished. If `to` is pageable, this
// waits for that work instead.
forebay_status forebay_job_download(forebay_scope *job,
                                    void *to,
                                    const void *from,
                                    size_t bytes);

// Notes a setting, for the dump that is written if the batch fails.
forebay_status forebay_job_setting(forebay_scope *job, const char *key, const char *value);

// Gives the work that `work` queues, your own kernels too, a name for timers and profilers. Steps may nest.
forebay_status forebay_step(forebay_stream *stream, const char *name, forebay_stream_work work, void *user);

// Starts timing each kernel, step, replay and copy of the device, from zero.
forebay_status forebay_timers_start(forebay_device *device);

// The times of the work that has completed so far. It does not wait.
forebay_status forebay_timers_read(forebay_device *device, forebay_timings **timings);

// Waits for the timed work, stops the timers and gives their times.
forebay_status forebay_timers_stop(forebay_device *device, forebay_timings **timings);

// How many timers there are.
forebay_status forebay_timings_count(forebay_timings *timings, size_t *count);

// One of them, in the order in which each first completed.
forebay_status forebay_timings_get(forebay_timings *timings, size_t index, struct forebay_timer *timer);

// All of them as a table. Such a text lasts until this thread asks for the next.
forebay_status forebay_timings_table(forebay_timings *timings, const char **text);

// Writes every run in Chrome's trace format, which Perfetto opens.
forebay_status forebay_timings_write_timeline(forebay_timings *timings, const char *path);

// Frees them.
forebay_status forebay_timings_destroy(forebay_timings *timings);

// Writes every allocation and free to a new CSV file, and gives its path: if `path` exists, the name gains the
// process's id. Such a text lasts until this thread asks for the next.
forebay_status forebay_trace_start(const char *path,
                                   const char **used_path);

// Ends the trace, if there is one. It fails if some rows could not be written.
forebay_status forebay_trace_stop(void);

// Who holds the memory of every pool, as a table.
forebay_status forebay_memory_table(const char **text);

// Changes which allocations the pool lists from now on.
forebay_status forebay_pool_set_tracking(forebay_pool *pool, forebay_tracking tracking);

// In check mode, waits for the device and examines every guard and all freed memory of the pool.
forebay_status forebay_pool_check(forebay_pool *pool);

// Who holds the pool's memory now.
forebay_status forebay_report_create(forebay_pool *pool, forebay_report **report);

// How many names it has.
forebay_status forebay_report_count_holders(forebay_report *report, size_t *count);

// One of them, the largest first.
forebay_status forebay_report_get_holder(forebay_report *report, size_t index, struct forebay_holder *holder);

// How many allocations it lists.
forebay_status forebay_report_count_blocks(forebay_report *report, size_t *count);

// One of them, the largest first.
forebay_status forebay_report_get_block(forebay_report *report,
                                        size_t index,
                                        struct forebay_live_block *block);

// Frees it.
forebay_status forebay_report_destroy(forebay_report *report);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* FOREBAY_H */
