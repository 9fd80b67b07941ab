// The Colvars block of docs/cpp.md.
#include "../check.h"
#include "cpp/colvars.cpp"

static void the_engines_proxy_serves_colvars_from_the_pool() {
  const forebay::stream stream{forebay::device()};
  engine_proxy engine(stream);
  engine.resize_atoms(5);
  colvarproxy& proxy = engine;
  REQUIRE(proxy.has_gpu_support() && proxy.get_default_stream() == stream.native());
  REQUIRE(forebay::describe(proxy.proxy_atoms_positions_gpu()).bytes == 5 * 3 * sizeof(double));
}

int main() { RUN(the_engines_proxy_serves_colvars_from_the_pool); }
