// The Colvars adapter, as Colvars calls it, on the device in FOREBAY_DEVICE.
#include "colvars_stand_in.hpp"
// The adapter comes after Colvars' headers.
#include <forebay/colvars.hpp>

#include "check.h"

namespace {

using Doubles = std::vector<double>;

struct Engine {
  forebay::stream stream{forebay::device()};
  forebay::colvars_proxy<colvarproxy_gpu> adapter{stream};
  colvarproxy_gpu& proxy = adapter;

  template <class T>
  std::vector<T> fetch(const T* from, std::size_t count) {
    std::vector<T> values(count);
    REQUIRE(proxy.copy_DtoH_T(from, values.data(), count, sizeof(T)) == COLVARS_OK);
    return values;
  }
};

void calls_without_a_stream_are_complete_on_return_and_take_the_source_first() {
  Engine engine;
  colvarproxy_gpu& proxy = engine.proxy;
  void *a, *b, *pinned;
  const Doubles values{1, 2, 3};
  REQUIRE(proxy.has_gpu_support() && proxy.get_default_stream() == engine.stream.native());
  OK(proxy.allocate_device_T(&a, 3, 8) | proxy.allocate_device_T(&b, 3, 8) | proxy.allocate_host_T(&pinned, 3, 8));
  REQUIRE(forebay::describe(pinned).kind == FOREBAY_MEMORY_PINNED && forebay::describe(a).bytes == 24);
  OK(forebay_stream_callback(engine.stream.get(), dawdle, nullptr));
  OK(proxy.copy_HtoD_T(values.data(), a, 3, 8) | proxy.copy_DtoD_T(a, b, 3, 8) | proxy.clear_device_array_T(b, 1, 8));
  OK(proxy.copy_DtoH_T(b, pinned, 3, 8));
  REQUIRE(Doubles(static_cast<double*>(pinned), static_cast<double*>(pinned) + 3) == (Doubles{0, 2, 3}));
  for (int round = 0; round < 2; ++round) {
    OK(proxy.deallocate_device_T(&a) | proxy.deallocate_device_T(&b) | proxy.deallocate_host_T(&pinned));
    REQUIRE(!a && !b && !pinned);
  }
}

void calls_with_a_stream_only_queue_whether_or_not_it_is_known() {
  Engine engine;
  colvarproxy_gpu& proxy = engine.proxy;
  const forebay::stream unknown{forebay::device()};
  for (const forebay::stream& queue : {engine.stream, unknown}) {
    const auto native = queue.native<cudaStream_t>();
    void *a, *b, *pinned;
    sem_t gate;
    // Growing a pool may wait for the device.
    OK(proxy.allocate_host_T(&pinned, 4, 8) | proxy.allocate_device_T_async(&a, 2, 8, native));
    OK(proxy.allocate_device_T_async(&b, 2, 8, native));
    double* values = static_cast<double*>(pinned);
    values[0] = values[1] = 5, values[2] = values[3] = -1;
    close_gate(queue.get(), &gate);
    OK(proxy.copy_HtoD_T_async(values, a, 2, 8, native) | proxy.copy_DtoD_T_async(a, b, 2, 8, native));
    OK(proxy.clear_device_array_T_async(b, 1, 8, native) | proxy.copy_DtoH_T_async(b, values + 2, 2, 8, native));
    OK(proxy.deallocate_device_T_async(&a, native) | proxy.deallocate_device_T_async(&b, native));
    engine.adapter.expect_extra_info(queue);
    REQUIRE(!a && !b && values[3] == -1);
    sem_post(&gate);
    OK(proxy.wait_for_extra_info_ready());
    REQUIRE(values[2] == 0 && values[3] == 5);
    OK(proxy.deallocate_host_T(&pinned) | proxy.deallocate_device_T_async(&a, native));
  }
}

void failures_go_to_the_error_handler() {
  Engine engine;
  void* memory = nullptr;
  REQUIRE(engine.proxy.allocate_device_T(&memory, SIZE_MAX / 8 + 1, 8) == COLVARS_ERROR && !memory);
  REQUIRE(cvm::last_message.find("overflows") != std::string::npos);
  OK(engine.proxy.allocate_device_T(&memory, 1, 8));
  REQUIRE(engine.proxy.clear_device_array_T(memory, 2, 8) == COLVARS_ERROR);
  OK(engine.proxy.deallocate_device_T(&memory));
}

void atom_arrays_hold_all_x_then_all_y_then_all_z() {
  Engine engine;
  colvarproxy_gpu& proxy = engine.proxy;
  REQUIRE(!proxy.proxy_atoms_positions_gpu());
  const float triples[] = {1, 2, 3, 4, 5, 6};
  engine.adapter.resize_atoms(2);
  engine.adapter.load_positions(triples);
  engine.adapter.load_total_forces(Doubles{6, 5, 4, 3, 2, 1}.data());
  engine.adapter.load_masses(triples);
  engine.adapter.load_charges(triples + 4);
  REQUIRE(engine.fetch(proxy.proxy_atoms_positions_gpu(), 6) == (Doubles{1, 4, 2, 5, 3, 6}));
  REQUIRE(engine.fetch(proxy.proxy_atoms_total_forces_gpu(), 6) == (Doubles{6, 3, 5, 2, 4, 1}));
  REQUIRE(engine.fetch(proxy.proxy_atoms_masses_gpu(), 2)[1] == 2 &&
          engine.fetch(proxy.proxy_atoms_charges_gpu(), 2)[1] == 6);
  REQUIRE(engine.fetch(proxy.proxy_atoms_masses_gpu_float(), 2)[0] == 1);
  REQUIRE(engine.fetch(proxy.proxy_atoms_charges_gpu_float(), 2)[0] == 5);
  double* forces = proxy.proxy_atoms_new_colvar_forces_gpu();
  Doubles applied(6);
  OK(proxy.copy_DtoD_T(proxy.proxy_atoms_positions_gpu(), forces, 6, 8));
  engine.adapter.store_applied_forces(applied.data());
  engine.adapter.clear_applied_forces();
  REQUIRE(applied == Doubles(triples, triples + 6) && engine.fetch(forces, 6) == Doubles(6));
  engine.adapter.resize_atoms(2);
  REQUIRE(proxy.proxy_atoms_new_colvar_forces_gpu() == forces);
}

// On the host, any memory will do as that of an engine's own cudaMalloc.
void the_engines_own_device_memory_is_accepted() {
  Engine engine;
  double own[2] = {8, 9}, *memory = own;
#ifdef COLVARS_CUDA
  REQUIRE(cudaMalloc(&memory, sizeof own) == cudaSuccess);
  OK(engine.proxy.copy_HtoD_T(own, memory, 2, 8));
  FAILS(POINTER, forebay_copy(engine.stream.get(), own, memory, 8));
#endif
  OK(engine.proxy.clear_device_array_T_async(memory, 1, 8, engine.proxy.get_default_stream()));
  REQUIRE(engine.fetch(memory, 2) == (Doubles{0, 9}));
}

}  // namespace

int main() {
  RUN(calls_without_a_stream_are_complete_on_return_and_take_the_source_first);
  RUN(calls_with_a_stream_only_queue_whether_or_not_it_is_known);
  RUN(failures_go_to_the_error_handler);
  RUN(atom_arrays_hold_all_x_then_all_y_then_all_z);
  RUN(the_engines_own_device_memory_is_accepted);
  REQUIRE(live_bytes(pool_named("default")) == 0 && live_bytes(pool_named("pinned")) == 0);
}
