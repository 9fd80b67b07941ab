// The steps of event_pipeline.rs, which defines the settings and has the same steps as closures.
#include <forebay_kernel.h>

#define PIXELS (WIDTH * HEIGHT)

FB_CONSTANT(fb_u16, pedestals, WIDTH)

FB_KERNEL void decode(FB_GLOBAL const fb_u32 *words, FB_GLOBAL fb_u16 *samples, fb_u64 len, fb_error_log log) {
    FB_FOR_EACH(i, len) {
        fb_u32 word = words[i];
        if (word >> 30 != MARKER) fb_report(log, BAD_MARKER, (fb_u32)(3 * i / PIXELS), (fb_u32)i, word);
        for (int k = 0; k < 3; k++) samples[3 * i + k] = (word >> (10 * k)) & 1023;
    }
}

FB_KERNEL void threshold(FB_GLOBAL const fb_u16 *samples, FB_GLOBAL fb_u16 *signals,
                         fb_u64 len FB_AND_CONSTANT(fb_u16, pedestals)) {
    FB_FOR_EACH(i, len) {
        int signal = (int)samples[i] - pedestals[i % WIDTH];
        signals[i] = signal >= THRESHOLD ? signal : 0;
    }
}

FB_KERNEL void cluster(FB_GLOBAL const fb_u16 *signals, FB_GLOBAL fb_u16 *charges, fb_u64 len) {
    FB_FOR_EACH(i, len) {
        fb_u32 x = i % WIDTH, y = i / WIDTH % HEIGHT, own = signals[i], charge = 0;
        int is_peak = own > 0 && x > 0 && x < WIDTH - 1 && y > 0 && y < HEIGHT - 1;
        for (int k = 0; k < 9 && is_peak; k++) {
            fb_u32 other = signals[i + k / 3 * WIDTH + k % 3 - WIDTH - 1];
            is_peak = k < 4 ? other < own : other <= own;
            charge += other;
        }
        charges[i] = is_peak ? charge : 0;
    }
}

FB_KERNEL void histogram(FB_GLOBAL const fb_u16 *charges, FB_GLOBAL fb_u32 *bins, fb_u64 len) {
    FB_SHARED fb_u32 own[BINS];
    for (fb_u32 bin = fb_thread(0); bin < BINS; bin += fb_threads(0)) own[bin] = 0;
    fb_barrier();
    FB_FOR_EACH(i, len) {
        fb_u32 bin = charges[i] / BIN_WIDTH;
        if (charges[i] > 0) fb_atomic_add(&own[bin < BINS ? bin : BINS - 1], 1u);
    }
    fb_barrier();
    for (fb_u32 bin = fb_thread(0); bin < BINS; bin += fb_threads(0)) fb_atomic_add(&bins[bin], own[bin]);
}
