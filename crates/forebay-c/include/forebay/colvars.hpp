// Colvars' GPU proxy on Forebay. Include it after colvarproxy.h, and derive the engine's proxy from
// forebay::colvars_proxy<colvarproxy>.
#pragma once

#include <string>

#include "buffer.hpp"
#include "native_streams.hpp"

namespace forebay {

template <class Base, class Module = cvm>
class colvars_proxy : public Base {
 public:
  using native_stream = decltype(std::declval<Base&>().get_default_stream());
  using real = typename Module::real;

  // `engine` becomes Colvars' default stream. The other arguments are those of Base.
  template <class... Arguments>
  explicit colvars_proxy(const stream& engine, Arguments&&... arguments)
      : Base(std::forward<Arguments>(arguments)...),
        engine_(engine),
        streams_(engine.owner(), {engine}),
        device_pool_(pool::find(engine.owner())),
        pinned_pool_(pool::find(engine.owner(), "pinned")) {
    if (!engine.owner().info().has_pointers) throw forebay::error(FOREBAY_ERROR_UNSUPPORTED, "Colvars needs pointers");
    this->support_gpu = true;
  }

  // Makes all seven arrays hold zeros for so many atoms. Their addresses change only if that number does, after
  // which Colvars must rebuild its graphs.
  void resize_atoms(std::size_t count) {
    if (count != atoms_.masses.size()) {
      const auto each = [&](auto element, std::size_t values) {
        return buffer<decltype(element)>(device_pool_, engine_, detail::bytes_of(count, values));
      };
      atom_arrays resized{each(0.f, 1),    each(0.f, 1),    each(real{}, 1), each(real{}, 1),
                          each(real{}, 3), each(real{}, 3), each(real{}, 3)};
      // Colvars may still be reading the old ones on streams of its own.
      engine_.owner().synchronize();
      atoms_ = std::move(resized);
    }
    zero(atoms_.float_masses, atoms_.float_charges, atoms_.masses, atoms_.charges, atoms_.positions,
         atoms_.total_forces, atoms_.applied_forces);
  }
  // Colvars adds to the applied forces, so call this at each step.
  void clear_applied_forces() { zero(atoms_.applied_forces); }

  // These queue a copy from or to the engine's floats or doubles, which are on the host or are Forebay's memory.
  // Vectors are xyz triples there, and all x, all y and all z here.
  template <class T>
  void load_masses(const T* values) {
    load(atoms_.float_masses, values, 1);
    load(atoms_.masses, values, 1);
  }
  template <class T>
  void load_charges(const T* values) {
    load(atoms_.float_charges, values, 1);
    load(atoms_.charges, values, 1);
  }
  template <class T>
  void load_positions(const T* triples) {
    load(atoms_.positions, triples, 3);
  }
  template <class T>
  void load_total_forces(const T* triples) {
    load(atoms_.total_forces, triples, 3);
  }
  template <class T>
  void store_applied_forces(T* triples) {
    const std::size_t count = atoms_.masses.size();
    engine_.copy_shaped(triples, {1, 3}, atoms_.applied_forces.data(), {count, 1}, {3, count});
  }

  // Makes the next wait_for_extra_info_ready wait for what is queued on `queue` so far, such as the lattice's download.
  void expect_extra_info(const stream& queue) { extra_info_.emplace_back(queue); }

  int wait_for_extra_info_ready() override {
    return attempt([&] {
      for (const event& queued : std::exchange(extra_info_, {})) queued.synchronize();
    });
  }
  native_stream get_default_stream() override { return engine_.native<native_stream>(); }

  float* proxy_atoms_masses_gpu_float() override { return atoms_.float_masses.data(); }
  float* proxy_atoms_charges_gpu_float() override { return atoms_.float_charges.data(); }
  real* proxy_atoms_masses_gpu() override { return atoms_.masses.data(); }
  real* proxy_atoms_charges_gpu() override { return atoms_.charges.data(); }
  real* proxy_atoms_positions_gpu() override { return atoms_.positions.data(); }
  real* proxy_atoms_total_forces_gpu() override { return atoms_.total_forces.data(); }
  real* proxy_atoms_new_colvar_forces_gpu() override { return atoms_.applied_forces.data(); }

  int allocate_host_T(void** pointer, const std::size_t count, const std::size_t size) override {
    return report(forebay_alloc_now(pinned_pool_.get(), detail::bytes_of(count, size), pointer));
  }
  int allocate_device_T(void** pointer, const std::size_t count, const std::size_t size) override {
    return report(forebay_alloc_now(device_pool_.get(), detail::bytes_of(count, size), pointer));
  }
  int allocate_device_T_async(void** pointer, const std::size_t count, const std::size_t size,
                              native_stream native) override {
    return queue_on(native, [&](const stream& queue) {
      check(forebay_alloc_from(device_pool_.get(), queue.get(), detail::bytes_of(count, size), pointer));
    });
  }
  int deallocate_host_T(void** pointer) override { return report(forebay_free_now(std::exchange(*pointer, nullptr))); }
  int deallocate_device_T(void** pointer) override { return colvars_proxy::deallocate_host_T(pointer); }
  int deallocate_device_T_async(void** pointer, native_stream native) override {
    void* memory = std::exchange(*pointer, nullptr);
    if (!memory) return COLVARS_OK;
    return queue_on(native, [&](const stream& queue) { check(forebay_free(queue.get(), memory)); });
  }

  int clear_device_array_T(void* data, const std::size_t count, const std::size_t size) override {
    return complete(clearing(data, count, size));
  }
  int clear_device_array_T_async(void* data, const std::size_t count, const std::size_t size,
                                 native_stream native) override {
    return queue_on(native, clearing(data, count, size));
  }
  int copy_HtoD_T(const void* from, void* to, std::size_t count, const std::size_t size) override {
    return complete(copying(from, kind_on_host(from), to, FOREBAY_MEMORY_DEVICE, count, size));
  }
  int copy_HtoD_T_async(const void* from, void* to, std::size_t count, const std::size_t size,
                        native_stream native) override {
    return queue_on(native, copying(from, kind_on_host(from), to, FOREBAY_MEMORY_DEVICE, count, size));
  }
  int copy_DtoH_T(const void* from, void* to, std::size_t count, const std::size_t size) override {
    return complete(copying(from, FOREBAY_MEMORY_DEVICE, to, kind_on_host(to), count, size));
  }
  int copy_DtoH_T_async(const void* from, void* to, std::size_t count, const std::size_t size,
                        native_stream native) override {
    return queue_on(native, copying(from, FOREBAY_MEMORY_DEVICE, to, kind_on_host(to), count, size));
  }
  int copy_DtoD_T(const void* from, void* to, std::size_t count, const std::size_t size) override {
    return complete(copying(from, FOREBAY_MEMORY_DEVICE, to, FOREBAY_MEMORY_DEVICE, count, size));
  }
  int copy_DtoD_T_async(const void* from, void* to, std::size_t count, const std::size_t size,
                        native_stream native) override {
    return queue_on(native, copying(from, FOREBAY_MEMORY_DEVICE, to, FOREBAY_MEMORY_DEVICE, count, size));
  }

 private:
  struct atom_arrays {
    buffer<float> float_masses, float_charges;
    buffer<real> masses, charges, positions, total_forces, applied_forces;
  };

  template <class... Buffers>
  void zero(Buffers&... arrays) {
    (engine_.fill(arrays.data(), 0, arrays.size()), ...);
  }
  template <class To, class From>
  void load(buffer<To>& array, const From* values, std::size_t axes) {
    const std::size_t count = atoms_.masses.size();
    engine_.copy_shaped(array.data(), {count, 1}, values, {1, axes}, {axes, count});
  }

  // Colvars pins some memory itself and lets kernels write it, so a copy from there must be read in stream order.
  static forebay_memory_kind kind_on_host([[maybe_unused]] const void* pointer) {
#if defined(COLVARS_HIP)
    unsigned flags;
    if (hipHostGetFlags(&flags, const_cast<void*>(pointer)) == hipSuccess) return FOREBAY_MEMORY_PINNED;
    static_cast<void>(hipGetLastError());
#elif defined(COLVARS_CUDA)
    cudaPointerAttributes found{};
    if (cudaPointerGetAttributes(&found, pointer) != cudaSuccess) static_cast<void>(cudaGetLastError());
    if (found.type == cudaMemoryTypeHost) return FOREBAY_MEMORY_PINNED;
    if (found.type == cudaMemoryTypeManaged) return FOREBAY_MEMORY_MANAGED;
#endif
    return FOREBAY_MEMORY_PAGEABLE;
  }
  static auto clearing(void* data, std::size_t count, std::size_t size) {
    return [=](const stream& queue) {
      check(forebay_zero_foreign(queue.get(), data, FOREBAY_MEMORY_DEVICE, detail::bytes_of(count, size)));
    };
  }
  static auto copying(const void* from, forebay_memory_kind from_kind, void* to, forebay_memory_kind to_kind,
                      std::size_t count, std::size_t size) {
    return [=](const stream& queue) {
      check(forebay_copy_foreign(queue.get(), to, to_kind, from, from_kind, detail::bytes_of(count, size)));
    };
  }

  template <class Work>
  int queue_on(native_stream native, Work work) {
    return attempt([&] {
      if (!native && !streams_.has_default()) return work(engine_);
      streams_.with(native, work);
    });
  }
  // As the driver's calls without a stream, behind the default one. The engine's may not block that by itself.
  template <class Work>
  int complete(Work work) {
    return queue_on(native_stream{}, [&](const stream& queue) {
      if (queue != engine_) queue.follow(engine_);
      work(queue);
      queue.synchronize();
    });
  }

  static int report(forebay_status status) {
    return attempt([=] { check(status); });
  }
  template <class Work>
  static int attempt(Work work) {
    try {
      work();
      return COLVARS_OK;
    } catch (const std::exception& failure) {
      return tell_colvars<Module>("Error: Forebay: " + std::string(failure.what()) + "\n", 0);
    }
  }
  // Newer versions have renamed the static handler.
  template <class M>
  static auto tell_colvars(const std::string& message, int) -> decltype(M::error_static(message, COLVARS_ERROR)) {
    return M::error_static(message, COLVARS_ERROR);
  }
  template <class M>
  static int tell_colvars(const std::string& message, long) {
    return M::error(message, COLVARS_ERROR);
  }

  stream engine_;
  native_streams streams_;
  pool device_pool_, pinned_pool_;
  atom_arrays atoms_;
  std::vector<event> extra_info_;
};

}  // namespace forebay
