// Playing CSV traces on an allocator as `forebay replay` and `forebay bench` do, and printing JSON.
// With PLAY=timed each allocation is timed, and with PLAY=handed another thread makes the frees.
#pragma once

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <future>
#include <iostream>
#include <map>
#include <semaphore>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

// The program defines it, and each playing thread calls it first.
void begin_thread();

struct Step {
  size_t bytes;
  void* stream;
  uint32_t slot;
  bool allocates;
};

struct Trace {
  std::vector<Step> steps;
  uint32_t slots = 0;

  Trace(const std::string& path, const std::function<void*()>& new_stream) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error("cannot open " + path);
    std::map<std::string, void*> streams;
    std::unordered_map<std::string, Step> live;
    std::vector<uint32_t> empty_slots;
    auto free = [&](Step step) {
      step.allocates = false;
      steps.push_back(step);
      empty_slots.push_back(step.slot);
    };
    for (std::string line; std::getline(file, line);) {
      std::array<std::string, 6> cells;
      std::istringstream row(line);
      for (auto& cell : cells) std::getline(row, cell, ',');
      const auto& [thread, time, action, pointer, size, stream] = cells;
      if (action == "free") {
        free(live.at(pointer));
        live.erase(pointer);
      } else if (action == "allocate") {
        if (!streams[stream]) streams[stream] = new_stream();
        if (empty_slots.empty()) empty_slots.push_back(slots++);
        steps.push_back(live[pointer] = Step{std::stoull(size), streams[stream], empty_slots.back(), true});
        empty_slots.pop_back();
      }
    }
    std::map<uint32_t, Step> left;
    for (const auto& [pointer, step] : live) left[step.slot] = step;
    for (const auto& [slot, step] : left) free(step);
  }
};

struct Timing {
  double first_pass_ms, warm_ns_per_pair;
};

// Notes the nanoseconds of each allocation, with one reading of the clock. Each pass overwrites the last, since a
// growing list would fault in a page every 512 allocations, which is often enough to reach the 99.9th percentile.
template <class Peer>
struct Timed {
  Peer& peer;
  std::vector<double> times;
  size_t next = 0;

  void* allocate(const Step& step) {
    const auto start = std::chrono::steady_clock::now();
    void* block = peer.allocate(step);
    const auto end = std::chrono::steady_clock::now();
    times[next++ % times.size()] = std::chrono::duration<double, std::nano>(end - start).count();
    return block;
  }
  void free(const Step& step, void* block) { peer.free(step, block); }
};

// Leaves the frees to another thread, 256 at a time. The process ends before that thread does.
template <class Peer>
struct Handing {
  using Parcel = std::vector<std::pair<Step, void*>>;
  Peer& peer;
  Parcel filling, waiting;
  std::binary_semaphore is_empty{1}, is_full{0};
  std::thread receiver{[this] {
    begin_thread();
    for (Parcel arrived;; arrived.clear()) {
      is_full.acquire();
      arrived.swap(waiting);
      is_empty.release();
      for (const auto& [step, block] : arrived) peer.free(step, block);
    }
  }};

  void* allocate(const Step& step) { return peer.allocate(step); }
  void free(const Step& step, void* block) {
    filling.emplace_back(step, block);
    if (filling.size() < 256) return;
    is_empty.acquire();
    filling.swap(waiting);
    is_full.release();
  }
};

template <class Peer>
Timing time_trace(Peer& peer, const Trace& trace, std::barrier<>& warmed_up) {
  std::vector<void*> blocks(trace.slots);
  auto pass_ns = [&] {
    const auto start = std::chrono::steady_clock::now();
    for (const Step& step : trace.steps) {
      if (step.allocates) blocks[step.slot] = peer.allocate(step);
      else peer.free(step, blocks[step.slot]);
    }
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = pass_ns();
  warmed_up.arrive_and_wait();
  std::array warm{pass_ns(), pass_ns(), pass_ns()};
  std::ranges::sort(warm);
  return {first / 1e6, warm[1] / (trace.steps.size() / 2)};
}

[[noreturn]] inline void finish(const std::string& json) {
  std::cout << json << std::endl;
  std::_Exit(0);
}

template <class Peer>
[[noreturn]] void report(Peer peer, const std::vector<Trace>& traces) {
  const std::string way = std::getenv("PLAY") ? std::getenv("PLAY") : "";
  std::barrier warmed_up(traces.size());
  std::vector<std::future<Timing>> threads;
  for (const Trace& trace : traces) {
    threads.push_back(std::async(std::launch::async, [&] {
      try {
        begin_thread();
        if (way == "handed") return time_trace(*new Handing<Peer>{peer}, trace, warmed_up);
        if (way != "timed") return time_trace(peer, trace, warmed_up);
        Timed<Peer> timed{peer, std::vector<double>(trace.steps.size() / 2)};
        time_trace(timed, trace, warmed_up);
        std::ranges::sort(timed.times);
        finish("{\"tail_ns\": " + std::to_string(timed.times[timed.times.size() * 999 / 1000]) + "}");
      } catch (const std::exception& error) {
        // pool.py counts only a want of memory as a result, by this message.
        std::cerr << error.what() << std::endl;
        finish("null");
      }
    }));
  }
  std::vector<Timing> timings;
  for (auto& thread : threads) timings.push_back(thread.get());
  std::ranges::sort(timings, {}, &Timing::warm_ns_per_pair);
  const Timing median = timings[timings.size() / 2];
  finish("{\"first_pass_ms\": " + std::to_string(median.first_pass_ms) + ", \"warm_ns_per_pair\": " +
         std::to_string(median.warm_ns_per_pair) + ", \"peak_reserved_bytes\": " + std::to_string(peer.peak_reserved()) + "}");
}
