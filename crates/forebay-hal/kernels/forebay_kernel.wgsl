// Forebay's prelude. It follows every WGSL source, so that the source keeps its line numbers.

// For `@workgroup_size`, which then follows the launch.
override fb_threads_x: u32 = 1;
override fb_threads_y: u32 = 1;
override fb_threads_z: u32 = 1;
// The length of an `array<u32>` that is the launch's dynamic shared memory.
override fb_shared_words: u32 = 1;

// An entry point's parameter. A grid that is too long for one dispatch is split, which the functions below undo.
struct FbThread {
    @builtin(local_invocation_id) in_block: vec3u,
    @builtin(workgroup_id) block_in_dispatch: vec3u,
}

struct FbGrid {
    blocks: vec3u,
    first_block: u32,
    threads: vec3u,
}
@group(2) @binding(0) var<uniform> fb_grid: FbGrid;

fn fb_thread(me: FbThread) -> vec3u { return me.in_block; }
fn fb_threads() -> vec3u { return fb_grid.threads; }
fn fb_block(me: FbThread) -> vec3u { return me.block_in_dispatch + vec3u(fb_grid.first_block, 0, 0); }
fn fb_blocks() -> vec3u { return fb_grid.blocks; }

// This thread's place among all of the grid's first axis, and their number.
fn fb_item(me: FbThread) -> u32 { return fb_block(me).x * fb_grid.threads.x + me.in_block.x; }
fn fb_items() -> u32 { return fb_grid.blocks.x * fb_grid.threads.x; }

// The launch's ErrorLog. WGSL cannot pass it to a function, so it is bound here.
struct FbErrorLog {
    count: array<atomic<u32>, 2>,
    capacity: u32,
    spare: u32,
    entries: array<u32>,
}
@group(2) @binding(1) var<storage, read_write> fb_log: FbErrorLog;

fn fb_report(code: u32, a: u32, b: u32, c: u32) {
    let index = atomicAdd(&fb_log.count[0], 1u);
    if index == 0xFFFFFFFFu { atomicAdd(&fb_log.count[1], 1u); }
    if index < fb_log.capacity && atomicLoad(&fb_log.count[1]) == 0u {
        fb_log.entries[4 * index] = code;
        fb_log.entries[4 * index + 1] = a;
        fb_log.entries[4 * index + 2] = b;
        fb_log.entries[4 * index + 3] = c;
    }
}
