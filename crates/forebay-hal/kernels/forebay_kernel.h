/* Lets one kernel source serve CUDA, HIP and OpenCL C 1.2. Keep to C99 for the last. */
#ifndef FOREBAY_KERNEL_H
#define FOREBAY_KERNEL_H

typedef signed char fb_i8;
typedef unsigned char fb_u8;
typedef short fb_i16;
typedef unsigned short fb_u16;
typedef int fb_i32;
typedef unsigned int fb_u32;

#ifdef __OPENCL_VERSION__

typedef long fb_i64;
typedef unsigned long fb_u64;

#define FB_KERNEL __kernel
#define FB_FUNCTION static inline
#define FB_GLOBAL __global
#define FB_SHARED __local
#define FB_SHARED_POINTER __local

#define FB_CONSTANT(type, name, len)                                                                         \
    __kernel void fb_size_of_##name(__global fb_u64 *bytes) { *bytes = sizeof(type) * (len); }
#define FB_AND_CONSTANT(type, name) , __constant type *name
#define FB_DYNAMIC_SHARED(type, name)
#define FB_AND_DYNAMIC_SHARED(type, name) , __local type *name

#define fb_thread(axis) ((fb_u32)get_local_id(axis))
#define fb_threads(axis) ((fb_u32)get_local_size(axis))
#define fb_block(axis) ((fb_u32)get_group_id(axis))
#define fb_blocks(axis) ((fb_u32)get_num_groups(axis))
#define fb_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define fb_atomic_add atomic_add
#define fb_atomic_min atomic_min
#define fb_atomic_max atomic_max
#define fb_atomic_or atomic_or
#define fb_atomic_exchange atomic_xchg
#define fb_atomic_compare_exchange atomic_cmpxchg

#else

#if defined(__HIP__) && !defined(__HIPCC_RTC__)
#include <hip/hip_runtime.h>
#endif

typedef long long fb_i64;
typedef unsigned long long fb_u64;

#define FB_KERNEL extern "C" __global__
#define FB_FUNCTION static __device__ inline
#define FB_GLOBAL
#define FB_SHARED __shared__
#define FB_SHARED_POINTER

/* OpenCL passes constant and dynamic shared memory as parameters, so each is declared twice: the
   FB_AND_ form follows a kernel's last parameter, with no comma. */
#define FB_CONSTANT(type, name, len) __constant__ type name[len];
#define FB_AND_CONSTANT(type, name)
#define FB_DYNAMIC_SHARED(type, name)                                                                        \
    extern __shared__ __attribute__((aligned(16))) unsigned char fb_dynamic_shared[];                        \
    type *name = (type *)fb_dynamic_shared;
#define FB_AND_DYNAMIC_SHARED(type, name)

#define FB_ALONG(vector, axis) ((fb_u32)((axis) == 0 ? vector.x : (axis) == 1 ? vector.y : vector.z))
#define fb_thread(axis) FB_ALONG(threadIdx, axis)
#define fb_threads(axis) FB_ALONG(blockDim, axis)
#define fb_block(axis) FB_ALONG(blockIdx, axis)
#define fb_blocks(axis) FB_ALONG(gridDim, axis)
#define fb_barrier() __syncthreads()

#define fb_atomic_add atomicAdd
#define fb_atomic_min atomicMin
#define fb_atomic_max atomicMax
#define fb_atomic_or atomicOr
#define fb_atomic_exchange atomicExch
#define fb_atomic_compare_exchange atomicCAS

#endif

/* This thread's place among all of the grid's first axis, and their number. */
#define fb_item() ((fb_u64)fb_block(0) * fb_threads(0) + fb_thread(0))
#define fb_items() ((fb_u64)fb_blocks(0) * fb_threads(0))
/* Visits each index below `len` once, whatever the grid. */
#define FB_FOR_EACH(index, len) for (fb_u64 index = fb_item(); index < (len); index += fb_items())

/* The parameter that an ErrorLog fills: two words of count, the capacity, a spare word, then the entries. */
typedef FB_GLOBAL fb_u32 *fb_error_log;

FB_FUNCTION void fb_report(fb_error_log log, fb_u32 code, fb_u32 a, fb_u32 b, fb_u32 c) {
    fb_u32 index = fb_atomic_add(&log[0], 1u);
    if (index == 0xFFFFFFFFu) fb_atomic_add(&log[1], 1u);
    if (index < log[2] && fb_atomic_add(&log[1], 0u) == 0) {
        fb_error_log entry = log + 4 + 4 * index;
        entry[0] = code;
        entry[1] = a;
        entry[2] = b;
        entry[3] = c;
    }
}

#endif
