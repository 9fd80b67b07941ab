// Shaped copies. Either `whole_words.wgsl` or `part_words.wgsl` gives `load` and `store`, at offsets in bytes.
// The structures mirror src/builtin/geometry.rs. No binding reaches 2^31 bytes, so only the low half of an offset counts.

const THREADS = 256u;

struct Axis {
    written: vec2u,
    read: vec2u,
    len: u32,
    magic: u32,
    @size(8) shift: u32,
}

struct Geometry {
    padding: vec2u,
    written: vec2u,
    read: vec2u,
    count: u32,
    rank: u32,
    axes: array<Axis, 16>,
    inner: Axis,
    across: Axis,
    inner_total: u32,
    across_total: u32,
    inner_axis: u32,
}
@group(0) @binding(2) var<uniform> geometry: Geometry;

// Each thread copies four units, which keeps enough loads in flight to fill the bus.
@compute @workgroup_size(THREADS)
fn strided(me: FbThread) {
    let items = fb_block(me).x * 4 * THREADS + fb_thread(me).x + vec4u(0, 1, 2, 3) * THREADS;
    var rest = min(items, vec4u(geometry.count - 1));
    var written = vec4u(geometry.written.x);
    var read = vec4u(geometry.read.x);
    for (var a = 0u; a < geometry.rank; a++) {
        var outer = vec4u();
        if a + 1 < geometry.rank { outer = rest / geometry.axes[a].len; }
        let index = rest - outer * geometry.axes[a].len;
        written += index * geometry.axes[a].written.x;
        read += index * geometry.axes[a].read.x;
        rest = outer;
    }
    let units = array(load(read.x), load(read.y), load(read.z), load(read.w));
    if items.x < geometry.count { store(written.x, units[0]); }
    if items.y < geometry.count { store(written.y, units[1]); }
    if items.z < geometry.count { store(written.z, units[2]); }
    if items.w < geometry.count { store(written.w, units[3]); }
}

var<workgroup> held: array<Unit, HELD_UNITS>;

// FIXED_INNER and FIXED_ACROSS set a tile's extents when compiling. Ones leave them to `geometry`.
const IS_FIXED = FIXED_INNER > 1;
const AT_ONCE = select(min(8u, HELD_UNITS * 2 / 3 / THREADS), FIXED_INNER * FIXED_ACROSS / THREADS, IS_FIXED);

// The quotient and remainder of a place in a tile, which is below 2^13, so the top 13 bits of `magic` are exact.
fn split(n: u32, fixed: u32, axis: Axis) -> vec2u {
    let quotient = select((n * (0x2001 + (axis.magic >> 19))) >> (13 + axis.shift), n / fixed, IS_FIXED);
    return vec2u(quotient, n - quotient * select(axis.len, fixed, IS_FIXED));
}

// Each block reads one tile along the source's rows, and writes it along the destination's.
@compute @workgroup_size(THREADS)
fn tiled(me: FbThread) {
    let inner = select(geometry.inner.len, FIXED_INNER, IS_FIXED);
    let across = select(geometry.across.len, FIXED_ACROSS, IS_FIXED);
    // An odd pitch avoids bank conflicts.
    let pitch = across | 1;

    var written = geometry.written.x;
    var read = geometry.read.x;
    var rest = fb_block(me).x;
    var left = vec2u();
    for (var a = 0u; a < geometry.rank; a++) {
        let outer = rest / geometry.axes[a].len;
        let index = rest - outer * geometry.axes[a].len;
        written += index * geometry.axes[a].written.x;
        read += index * geometry.axes[a].read.x;
        rest = outer;
        if a == geometry.inner_axis { left.x = min(inner, geometry.inner_total - index * inner); }
        if a == 1 - geometry.inner_axis { left.y = min(across, geometry.across_total - index * across); }
    }

    for (var done = 0u; done < inner * across; done += AT_ONCE * THREADS) {
        var loaded: array<Unit, AT_ONCE>;
        for (var k = 0u; k < AT_ONCE; k++) {
            // Beyond the edge it loads the last unit again, so that no load hides behind a branch.
            let at = min(split(done + k * THREADS + fb_thread(me).x, FIXED_ACROSS, geometry.across), left - 1);
            loaded[k] = load(read + at.x * geometry.inner.read.x + at.y * geometry.across.read.x);
        }
        for (var k = 0u; k < AT_ONCE; k++) {
            let at = split(done + k * THREADS + fb_thread(me).x, FIXED_ACROSS, geometry.across);
            if IS_FIXED || at.x < inner { held[at.x * pitch + at.y] = loaded[k]; }
        }
    }
    workgroupBarrier();
    for (var done = 0u; done < inner * across; done += AT_ONCE * THREADS) {
        for (var k = 0u; k < AT_ONCE; k++) {
            let at = split(done + k * THREADS + fb_thread(me).x, FIXED_INNER, geometry.inner).yx;
            if all(at < left) {
                store(written + at.x * geometry.inner.written.x + at.y * geometry.across.written.x, held[at.x * pitch + at.y]);
            }
        }
    }
}
