// Arenas, their scopes, and the batch pipeline.
#pragma once

#include <map>
#include <optional>

#include "stream.hpp"

namespace forebay {

// A batch, or scratch inside one. Its memory lasts until the function that was given it returns.
class scope {
 public:
  scope(forebay_scope* open, forebay_stream* work) noexcept : scope_(open), stream_(work) {}
  scope(const scope&) = delete;
  scope& operator=(const scope&) = delete;

  forebay_scope* get() const noexcept { return scope_; }
  const stream& queue() const noexcept { return stream_; }

  template <class T>
  T* alloc(const char* name, std::size_t count) const {
    return place<T>(forebay_scope_alloc, count, name);
  }
  // Runs `work(inner)`, whose memory is free again on return.
  template <class Work>
  void scratch(Work&& work) const {
    detail::scoped_work scoped([&](forebay_scope* inner, forebay_stream* same) { work(scope(inner, same)); });
    scoped.finish(forebay_scope_scratch(scope_, scoped.in_scope, &scoped));
  }

 protected:
  template <class T, class Function, class... Arguments>
  T* place(Function function, std::size_t count, Arguments... arguments) const {
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= 16);
    return static_cast<T*>(detail::output<void*>(function, scope_, arguments..., detail::bytes_of(count, sizeof(T))));
  }

 private:
  forebay_scope* scope_;
  stream stream_;
};

// One batch of a pipeline.
class job : public scope {
 public:
  using scope::scope;

  template <class T>
  T* input(const char* name, const T* from, std::size_t count) const {
    return place<T>(forebay_job_input, count, name, from);
  }
  template <class T>
  T* output(const char* name, std::size_t count) const {
    return place<T>(forebay_job_output, count, name);
  }
  // Read `to` once the batch has finished.
  template <class T>
  void download(T* to, const T* from, std::size_t count) const {
    check(forebay_job_download(get(), to, from, detail::bytes_of(count, sizeof(T))));
  }
};

class arena : public detail::handle<forebay_arena> {
 public:
  arena(const stream& queue, std::uint64_t budget)
      : handle(forebay_arena_destroy, forebay_arena_create, queue.get(), nullptr, budget) {}
  arena(const pool& source, const stream& queue, std::uint64_t budget)
      : handle(forebay_arena_destroy, forebay_arena_create, queue.get(), source.get(), budget) {}

  forebay_arena_stats stats() const { return detail::output<forebay_arena_stats>(forebay_arena_read_stats, get()); }
  // Runs `work(scope)` with all of the budget that is not permanent.
  template <class Work>
  void batch(const stream& queue, Work&& work) const {
    detail::scoped_work scoped([&](forebay_scope* open, forebay_stream* same) { work(scope(open, same)); });
    scoped.finish(forebay_arena_batch(get(), queue.get(), scoped.in_scope, &scoped));
  }
};

// A batch whose work has completed.
struct finished {
  std::uint64_t index;
  // What it threw or failed with, if anything.
  std::exception_ptr failure;
};

class pipeline {
 public:
  explicit pipeline(const arena& memory, std::size_t depth = 0, const char* dump_folder = nullptr)
      : pipeline_(detail::output<forebay_pipeline*>(forebay_pipeline_create, memory.get(), depth, dump_folder),
                  forebay_pipeline_destroy) {}

  // Has `work(job)` queue the next batch. If the pipeline is full, it first waits for the oldest and returns that.
  template <class Work>
  [[nodiscard]] std::optional<finished> submit(Work&& work) {
    detail::scoped_work scoped([&](forebay_scope* open, forebay_stream* compute) { work(job(open, compute)); });
    forebay_finished oldest{};
    const auto batch = report(forebay_pipeline_submit(pipeline_.get(), scoped.in_scope, &scoped, &oldest), oldest);
    if (scoped.thrown()) thrown_.emplace(submitted_, scoped.thrown());
    ++submitted_;
    return batch;
  }
  // Waits for the oldest batch under way, if there is one.
  [[nodiscard]] std::optional<finished> wait() {
    forebay_finished oldest{};
    return report(forebay_pipeline_wait(pipeline_.get(), &oldest), oldest);
  }

 private:
  std::optional<finished> report(forebay_status status, const forebay_finished& oldest) {
    finished batch{oldest.index, nullptr};
    try {
      check(status);
    } catch (...) {
      if (!oldest.is_present) throw;
      batch.failure = std::current_exception();
    }
    if (!oldest.is_present) return std::nullopt;
    if (auto thrown = thrown_.extract(oldest.index)) batch.failure = thrown.mapped();
    return batch;
  }

  std::unique_ptr<forebay_pipeline, forebay_status (*)(forebay_pipeline*)> pipeline_;
  std::uint64_t submitted_ = 0;
  // By the index of the batch.
  std::map<std::uint64_t, std::exception_ptr> thrown_;
};

}  // namespace forebay
