// The names that the adapter takes from Colvars. Its memory functions are pure here, so that each must be overridden.
#pragma once

#include <cstddef>
#include <string>

#ifdef COLVARS_CUDA
#include <cuda_runtime.h>
#else
using cudaStream_t = struct NoStream*;
#endif

constexpr int COLVARS_OK = 0, COLVARS_ERROR = 1;

struct cvm {
  using real = double;
  static inline std::string last_message;
  static int error_static(const std::string& message, int code) {
    last_message = message;
    return code;
  }
};

class colvarproxy_gpu {
 public:
  using size = std::size_t;
  virtual ~colvarproxy_gpu() = default;
  bool has_gpu_support() const { return support_gpu; }
  virtual cudaStream_t get_default_stream() = 0;
  virtual int wait_for_extra_info_ready() = 0;

  virtual int allocate_host_T(void**, size, size) = 0;
  virtual int allocate_device_T(void**, size, size) = 0;
  virtual int allocate_device_T_async(void**, size, size, cudaStream_t) = 0;
  virtual int deallocate_host_T(void**) = 0;
  virtual int deallocate_device_T(void**) = 0;
  virtual int deallocate_device_T_async(void**, cudaStream_t) = 0;
  virtual int clear_device_array_T(void*, size, size) = 0;
  virtual int clear_device_array_T_async(void*, size, size, cudaStream_t) = 0;
  virtual int copy_HtoD_T(const void*, void*, size, size) = 0;
  virtual int copy_DtoH_T(const void*, void*, size, size) = 0;
  virtual int copy_DtoD_T(const void*, void*, size, size) = 0;
  virtual int copy_HtoD_T_async(const void*, void*, size, size, cudaStream_t) = 0;
  virtual int copy_DtoH_T_async(const void*, void*, size, size, cudaStream_t) = 0;
  virtual int copy_DtoD_T_async(const void*, void*, size, size, cudaStream_t) = 0;

  virtual float* proxy_atoms_masses_gpu_float() = 0;
  virtual float* proxy_atoms_charges_gpu_float() = 0;
  virtual cvm::real* proxy_atoms_masses_gpu() = 0;
  virtual cvm::real* proxy_atoms_charges_gpu() = 0;
  virtual cvm::real* proxy_atoms_positions_gpu() = 0;
  virtual cvm::real* proxy_atoms_total_forces_gpu() = 0;
  virtual cvm::real* proxy_atoms_new_colvar_forces_gpu() = 0;

 protected:
  bool support_gpu = false;
};
