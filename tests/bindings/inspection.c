// Reports and check mode. With an argument, it makes that mistake for AddressSanitizer to find.
#include "check.h"

static forebay_pool *checked_host_pool(void) {
  forebay_pool *pool;
  const forebay_pool_options options = {.space = FOREBAY_SPACE_HOST, .check = true};
  OK(forebay_pool_create(test_device(), "checked", &options, &pool));
  return pool;
}

__attribute__((no_sanitize("address"))) static void write_unseen(volatile char *byte) { *byte = 1; }

static void a_report_lists_names_and_blocks(void) {
  forebay_stream *stream = new_stream();
  forebay_report *report;
  forebay_holder holder;
  forebay_live_block block;
  size_t holders, blocks;
  const char *table;
  OK(forebay_pool_set_tracking(pool_named("default"), FOREBAY_TRACK_BLOCKS));
  int *named = new_ints(stream, 10, 0), *unnamed = new_ints(stream, 20, 0);
  OK(forebay_set_name(named, "charges"));
  OK(forebay_report_create(pool_named("default"), &report));
  OK(forebay_report_count_holders(report, &holders));
  OK(forebay_report_count_blocks(report, &blocks));
  OK(forebay_report_get_holder(report, 0, &holder));
  OK(forebay_report_get_block(report, 0, &block));
  REQUIRE(holders == 1 && !strcmp(holder.name, "charges") && holder.live_bytes == 40);
  REQUIRE(blocks == 2 && block.bytes == 80 && !*block.name);
  FAILS(ARGUMENT, forebay_report_get_block(report, 2, &block));
  OK(forebay_report_destroy(report));
  REQUIRE(forebay_memory_table(&table) == FOREBAY_OK && strstr(table, "\"charges\""));
  OK(forebay_free(stream, named));
  OK(forebay_free(stream, unnamed));
  OK(forebay_stream_destroy(stream));
}

static void check_mode_names_the_block_of_an_overrun(void) {
  forebay_pool *pool = checked_host_pool();
  void *memory;
  OK(forebay_alloc_now(pool, 13, &memory));
  OK(forebay_set_name(memory, "charges"));
  memset(memory, 0, 13);
  OK(forebay_pool_check(pool));
  write_unseen((char *)memory + 13);
  FAILS(CORRUPTED, forebay_pool_check(pool));
  REQUIRE(strstr(forebay_last_error(), "overrun changed byte 13 of the block \"charges\""));
  OK(forebay_free_now(memory));
  OK(forebay_pool_destroy(pool));
}

int main(int count, char **arguments) {
  if (count > 1) {
    void *memory;
    const bool overruns = !strcmp(arguments[1], "overrun");
    OK(forebay_alloc_now(checked_host_pool(), 13, &memory));
    if (!overruns) OK(forebay_free_now(memory));
    return ((volatile char *)memory)[overruns ? 13 : 0];
  }
  RUN(a_report_lists_names_and_blocks);
  RUN(check_mode_names_the_block_of_an_overrun);
  return 0;
}
