// Plays CSV traces through Forebay's C interface.
// Usage: play_c DEVICE owned|adopted TRACE...   Each trace gets a thread.
#include <forebay.hpp>

#include "player.hpp"

namespace {

struct Forebay {
  forebay::pool pool;

  void* allocate(const Step& step) {
    void* block;
    forebay::check(forebay_alloc(static_cast<forebay_stream*>(step.stream), step.bytes, &block));
    return block;
  }
  void free(const Step& step, void* block) {
    forebay::check(forebay_free(static_cast<forebay_stream*>(step.stream), block));
  }
  size_t peak_reserved() { return pool.stats().peak_reserved_bytes; }
};

}  // namespace

void begin_thread() {}

int main(int argc, char** argv) {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const forebay::device device(arguments.at(0).c_str());
  std::vector<forebay::stream> streams;
  const auto new_stream = [&] {
    streams.emplace_back(device);
    // To Forebay, the native handle of one of its own streams is as foreign as any.
    if (arguments.at(1) == "adopted") streams.push_back(forebay::stream::adopt(device, streams.back().native()));
    return streams.back().get();
  };
  std::vector<Trace> traces;
  for (size_t index = 2; index < arguments.size(); ++index) traces.emplace_back(arguments[index], new_stream);
  report(Forebay{forebay::pool::find(device)}, traces);
}
