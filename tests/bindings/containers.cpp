// The C++ types, on the device in FOREBAY_DEVICE.
#include <forebay.hpp>
#include <list>
#include <numeric>

#include "check.h"

namespace {

template <class Exception, class Work>
bool throws(Work work) {
  try {
    work();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

// These are destroyed after Forebay has stopped calling the driver.
std::vector<int, forebay::allocator<int>>* late_vector;
std::optional<forebay::buffer<int>> late_buffer;
const struct Late {
  ~Late() { delete late_vector; }
} late;

void a_buffer_outlives_its_streams_variable_and_frees_itself() {
  const forebay::device device;
  forebay::buffer<int> moved;
  {
    forebay::buffer<int> first(forebay::stream(device), std::vector<int>{1, 2, 3});
    moved = std::move(first);
  }
  moved.resize(2);
  REQUIRE(moved.download() == (std::vector<int>{1, 2}) && forebay::describe(moved.data() + 1).bytes == 8);
  moved = {};
  REQUIRE(moved.download().empty() && live_bytes(pool_named("default")) == 0);
}

void failures_are_exceptions_of_their_kind() {
  const forebay::stream stream{forebay::device()};
  forebay::buffer<double> small(stream, 1);
  REQUIRE(throws<std::bad_alloc>([&] { forebay::buffer<double>(stream, std::size_t{1} << 50); }));
  REQUIRE(throws<forebay::error>([&] { forebay::buffer<double>(stream, SIZE_MAX / 8 + 1); }));
  REQUIRE(throws<forebay::error>([&] { stream.fill(small.data(), 1, 2); }));
  const auto on_the_device = [] { forebay::allocator<int>(forebay::pool::find(forebay::device())); };
  REQUIRE(throws<forebay::error>(on_the_device) == !test_device_info().shares_host_memory);
}

void containers_live_in_a_pool_at_any_alignment() {
  struct alignas(4096) Page {
    int value;
  };
  forebay_pool_options options{};
  options.space = FOREBAY_SPACE_PINNED;
  const forebay::pool pool(forebay::device(), "containers", options);
  {
    std::vector<int, forebay::allocator<int>> numbers(1000, 0, pool);
    std::iota(numbers.begin(), numbers.end(), 0);
    const auto taken = std::move(numbers);
    numbers.assign(3, 1);
    std::list<Page, forebay::allocator<Page>> pages(5, Page{3}, pool);
    for (const Page& page : pages) REQUIRE(reinterpret_cast<std::uintptr_t>(&page) % 4096 == 0 && page.value == 3);
    forebay::memory_resource resource(pool), alike(pool);
    const std::pmr::vector<int> copy(taken.begin(), taken.end(), &resource);
    REQUIRE(copy[999] == 999 && std::string(forebay::describe(&copy[999]).pool) == "containers" && resource == alike);
    void* nothing = resource.allocate(0);
    alike.deallocate(nothing, 0);
    REQUIRE(nothing != nullptr);
  }
  REQUIRE(pool.stats().live_bytes == 0 && pool.stats().allocations >= 9);
}

void an_exception_crosses_a_capture_a_scope_and_a_step() {
  const forebay::stream stream{forebay::device()};
  const forebay::arena arena(stream, 1 << 20);
  REQUIRE(throws<int>([&] { forebay::graph(stream, "throws", [](const forebay::stream&) { throw 1; }); }));
  REQUIRE(throws<int>([&] { stream.step("throws", [] { throw 1; }); }));
  REQUIRE(throws<std::bad_alloc>([&] {
    arena.batch(stream, [](const forebay::scope& batch) {
      batch.scratch([](const forebay::scope& scratch) { scratch.alloc<int>("too much", 1 << 20); });
    });
  }));
  arena.batch(stream, [](const forebay::scope& batch) { batch.alloc<char>("all", 1 << 20); });
  REQUIRE(arena.stats().peak_bytes == 1 << 20);
}

void graphs_mirrors_events_and_timers_work_together() {
  const forebay::device device;
  const forebay::stream stream(device), other = stream.fork();
  forebay::buffer<int> x(stream, 4), y(stream, 4);
  const forebay::graph graph(stream, "copy", [&](const forebay::stream& recorder) {
    forebay::buffer<int> between(recorder, 4);
    recorder.copy(between.data(), x.data(), 4);
    recorder.copy(y.data(), between.data(), 4);
  });
  forebay::mirror<int> mirror(stream, 4);
  int calls = 0;
  device.start_timers();
  stream.fill(x.data(), 6, 4);
  graph.replay(other);
  other.copy(mirror.overwrite(other, FOREBAY_ON_DEVICE), y.data(), 4);
  other.callback([&] { ++calls; });
  stream.wait(forebay::event(other));
  stream.synchronize();
  REQUIRE(calls == 1 && mirror.read(stream, FOREBAY_ON_HOST)[3] == 6);
  REQUIRE(forebay::timings(device).table().find("graph") != std::string::npos);
}

void a_kernel_takes_pointers_and_values_or_is_refused() {
  const forebay::device device;
  const auto square = [&] {
    const forebay::stream stream(device);
    const char* text =
        "#include <forebay_kernel.h>\n"
        "FB_KERNEL void square(FB_GLOBAL int *y, FB_GLOBAL const int *x, fb_u64 len) {\n"
        "  FB_FOR_EACH(i, len) y[i] = x[i] * x[i]; }";
    const forebay::buffer<int> x(stream, std::vector<int>{2, 3});
    forebay::buffer<int> y(stream, 2);
    forebay::kernel({device, "square", text}, "square").launch(stream, forebay::items(2), y.data(), x.data(), x.size());
    REQUIRE(y.download() == (std::vector<int>{4, 9}));
  };
  REQUIRE(throws<forebay::error>(square) == (std::string(device.info().name) == "host"));
}

void a_pipeline_gives_each_batch_its_own_exception() {
  const forebay::stream stream{forebay::device()};
  forebay::pipeline pipeline(forebay::arena(stream, 1 << 20), 2);
  std::vector<int, forebay::allocator<int>> results(5, -1);
  std::vector<forebay::finished> all;
  for (int value = 0; value < 5; ++value) {
    const auto oldest = pipeline.submit([&](const forebay::job& job) {
      if (value == 1) throw value;
      int* output = job.output<int>("output", 1);
      job.queue().copy(output, job.input("input", &value, 1), 1);
      job.download(&results[value], output, 1);
    });
    if (oldest) all.push_back(*oldest);
  }
  while (const auto oldest = pipeline.wait()) all.push_back(*oldest);
  REQUIRE(all.size() == 5 && throws<int>([&] { std::rethrow_exception(all[1].failure); }));
  for (const int value : {0, 2, 3, 4}) REQUIRE(!all[value].failure && results[value] == value);
}

}  // namespace

int main() {
  RUN(a_buffer_outlives_its_streams_variable_and_frees_itself);
  RUN(failures_are_exceptions_of_their_kind);
  RUN(containers_live_in_a_pool_at_any_alignment);
  RUN(an_exception_crosses_a_capture_a_scope_and_a_step);
  RUN(graphs_mirrors_events_and_timers_work_together);
  RUN(a_kernel_takes_pointers_and_values_or_is_refused);
  RUN(a_pipeline_gives_each_batch_its_own_exception);
  REQUIRE(live_bytes(pool_named("default")) == 0 && live_bytes(pool_named("pinned")) == 0);
  late_vector = new std::vector<int, forebay::allocator<int>>(100);
  late_buffer.emplace(forebay::stream(forebay::device()), 100);
}
