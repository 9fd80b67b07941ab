// The kernels of kernels.cu, with the same arguments.

@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@group(0) @binding(2) var<uniform> a: u32;
@group(0) @binding(3) var<uniform> len: vec2u;

@compute @workgroup_size(fb_threads_x, fb_threads_y)
fn axpy(me: FbThread) {
    for (var i = fb_item(me); i < len.x; i += fb_items()) { y[i] += a * x[i]; }
}

@group(1) @binding(0) var<storage, read> table: array<u32, 8>;
@group(0) @binding(0) var<storage, read_write> first: array<u32>;

@compute @workgroup_size(fb_threads_x)
fn read_table(me: FbThread) {
    for (var i = fb_item(me); i < 8; i += fb_items()) { first[i] = table[i]; }
}

@group(0) @binding(1) var<uniform> len_of_first: vec2u;

@compute @workgroup_size(fb_threads_x)
fn report_odd(me: FbThread) {
    for (var i = fb_item(me); i < len_of_first.x; i += fb_items()) {
        if x[i] % 2 == 1 { fb_report(7, i, x[i], 9); }
    }
}

var<workgroup> copy: array<u32, fb_shared_words>;

// For one block.
@compute @workgroup_size(fb_threads_x)
fn reverse(me: FbThread) {
    for (var i = fb_item(me); i < len_of_first.x; i += fb_items()) { copy[i] = first[i]; }
    workgroupBarrier();
    for (var i = fb_item(me); i < len_of_first.x; i += fb_items()) { first[i] = copy[len_of_first.x - 1 - i]; }
}

@group(0) @binding(0) var<uniform> small: u32;
@group(0) @binding(2) var<uniform> triple: vec3u;

// Every thread writes the same values.
@compute @workgroup_size(fb_threads_x, fb_threads_y, fb_threads_z)
fn describe() {
    for (var axis = 0; axis < 3; axis++) {
        y[axis] = fb_blocks()[axis];
        y[3 + axis] = fb_threads()[axis];
        y[6 + axis] = triple[axis] + small;
    }
}
