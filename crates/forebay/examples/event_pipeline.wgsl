// The steps of event_pipeline.cu, for Metal and Vulkan. WGSL has no 16-bit integers, so a thread takes two pixels.

const PIXELS = WIDTH * HEIGHT;

@group(1) @binding(0) var<storage, read> pedestals: array<u32, WIDTH / 2>;
@group(0) @binding(0) var<storage, read> input: array<u32>;
@group(0) @binding(1) var<storage, read_write> output: array<u32>;

fn halves(pair: u32) -> vec2u { return vec2u(pair & 0xFFFF, pair >> 16); }
fn paired(halves: vec2u) -> u32 { return halves.x | (halves.y << 16); }
fn pixel(i: u32) -> u32 { return halves(input[i / 2])[i % 2]; }
fn unpacked(i: u32) -> u32 { return (input[i / 3] >> (i % 3 * 10)) & 1023; }

@compute @workgroup_size(fb_threads_x)
fn decode(me: FbThread) {
    for (var i = fb_item(me); i < arrayLength(&output); i += fb_items()) {
        if i < arrayLength(&input) && input[i] >> 30 != MARKER { fb_report(BAD_MARKER, 3 * i / PIXELS, i, input[i]); }
        output[i] = paired(vec2u(unpacked(2 * i), unpacked(2 * i + 1)));
    }
}

@compute @workgroup_size(fb_threads_x)
fn threshold(me: FbThread) {
    for (var i = fb_item(me); i < arrayLength(&output); i += fb_items()) {
        let signals = vec2i(halves(input[i])) - vec2i(halves(pedestals[i % (WIDTH / 2)]));
        output[i] = paired(select(vec2u(), vec2u(signals), signals >= vec2i(THRESHOLD)));
    }
}

fn charge_at(i: u32) -> u32 {
    let x = i % WIDTH;
    let y = i / WIDTH % HEIGHT;
    let own = pixel(i);
    var is_peak = own > 0 && x > 0 && x < WIDTH - 1 && y > 0 && y < HEIGHT - 1;
    var charge = 0u;
    for (var k = 0u; k < 9 && is_peak; k++) {
        let other = pixel(i + k / 3 * WIDTH + k % 3 - WIDTH - 1);
        is_peak = other < own || (k >= 4 && other == own);
        charge += other;
    }
    return select(0u, charge, is_peak);
}

@compute @workgroup_size(fb_threads_x)
fn cluster(me: FbThread) {
    for (var i = fb_item(me); i < arrayLength(&output); i += fb_items()) {
        output[i] = paired(vec2u(charge_at(2 * i), charge_at(2 * i + 1)));
    }
}

@group(0) @binding(1) var<storage, read_write> bins: array<atomic<u32>>;
var<workgroup> own_bins: array<atomic<u32>, BINS>;

@compute @workgroup_size(fb_threads_x)
fn histogram(me: FbThread) {
    for (var i = fb_item(me); i < 2 * arrayLength(&input); i += fb_items()) {
        if pixel(i) > 0 { atomicAdd(&own_bins[min(pixel(i) / BIN_WIDTH, BINS - 1)], 1u); }
    }
    workgroupBarrier();
    for (var bin = fb_thread(me).x; bin < BINS; bin += fb_threads().x) { atomicAdd(&bins[bin], atomicLoad(&own_bins[bin])); }
}
