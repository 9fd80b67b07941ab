// The suite's kernels. `sim/kernels.rs` does the same for the simulated device.
#include <forebay_kernel.h>

FB_CONSTANT(fb_u32, table, 8)

typedef struct {
    fb_u32 values[3];
} Triple;

FB_KERNEL void axpy(FB_GLOBAL const fb_u32 *x, FB_GLOBAL fb_u32 *y, fb_u32 a, fb_u64 len) {
    FB_FOR_EACH(i, len) y[i] += a * x[i];
}

FB_KERNEL void read_table(FB_GLOBAL fb_u32 *copy FB_AND_CONSTANT(fb_u32, table)) {
    FB_FOR_EACH(i, 8) copy[i] = table[i];
}

FB_KERNEL void report_odd(FB_GLOBAL const fb_u32 *x, fb_u64 len, fb_error_log log) {
    FB_FOR_EACH(i, len) if (x[i] % 2 == 1) fb_report(log, 7, (fb_u32)i, x[i], 9);
}

// For one block.
FB_KERNEL void reverse(FB_GLOBAL fb_u32 *x, fb_u64 len FB_AND_DYNAMIC_SHARED(fb_u32, copy)) {
    FB_DYNAMIC_SHARED(fb_u32, copy)
    FB_FOR_EACH(i, len) copy[i] = x[i];
    fb_barrier();
    FB_FOR_EACH(i, len) x[i] = copy[len - 1 - i];
}

// Every thread writes the same values.
FB_KERNEL void describe(fb_u8 small, FB_GLOBAL fb_u32 *out, Triple triple) {
    for (int axis = 0; axis < 3; axis++) {
        out[axis] = fb_blocks(axis);
        out[3 + axis] = fb_threads(axis);
        out[6 + axis] = triple.values[axis] + small;
    }
}
