// The blocks of docs/c.md.
#include "../check.h"

enum { BATCHES = 3 };

struct batch {
  int hits[1];
  size_t bytes;
  int *pinned_tracks;
};

static forebay_status find_tracks(forebay_stream *compute, void *tracks, const void *hits) {
  return forebay_copy(compute, tracks, hits, sizeof(int));
}

#include "c/graphs-arenas-and-the-pipeline.c"

static void each_batch_gets_its_own_tracks(void) {
  forebay_stream *stream = new_stream();
  forebay_arena *arena;
  forebay_pipeline *pipeline;
  struct batch batches[BATCHES];
  void *tracks;
  OK(forebay_alloc_now(pool_named("pinned"), BATCHES * sizeof(int), &tracks));
  OK(forebay_arena_create(stream, NULL, 1 << 20, &arena));
  OK(forebay_pipeline_create(arena, BATCHES, NULL, &pipeline));
  for (int i = 0; i < BATCHES; ++i) {
    batches[i] = (struct batch){{40 + i}, sizeof(int), (int *)tracks + i};
#include "c/graphs-arenas-and-the-pipeline-2.c"
    REQUIRE(status == FOREBAY_OK && !oldest.is_present);
  }
  for (int i = 0; i < BATCHES; ++i) {
    forebay_finished finished;
    OK(forebay_pipeline_wait(pipeline, &finished));
    REQUIRE(finished.is_present && *batches[i].pinned_tracks == 40 + i);
  }
  OK(forebay_pipeline_destroy(pipeline));
  OK(forebay_arena_destroy(arena));
  OK(forebay_free_now(tracks));
  OK(forebay_stream_destroy(stream));
}

int main(void) { RUN(each_batch_gets_its_own_tracks); }
