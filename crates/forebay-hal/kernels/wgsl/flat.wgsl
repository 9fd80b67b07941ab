// Batches, fills and comparisons, on the bindings of `part_words.wgsl`.

const THREADS = 256u;
// It need not be a subgroup, because its threads share nothing.
const TEAM = 32u;
const WORDS_OF_THREAD = 8u;

// Each is the offset written, the offset read and a length.
@group(0) @binding(2) var<storage, read> pieces: array<vec4u>;

// What belongs in the destination's `word`. Only words that hold a byte of the piece are loaded.
fn realigned(piece: vec4u, word: u32) -> u32 {
    let at = i32(4 * word - piece.x + piece.y);
    let first = i32(piece.y / 4);
    let last = i32((piece.y + piece.z - 1) / 4);
    let low = source[clamp(at >> 2, first, last)];
    let shift = u32(at & 3) * 8;
    if shift == 0 { return low; }
    return (low >> shift) | (source[min((at >> 2) + 1, last)] << (32 - shift));
}

// Each team copies one piece, whatever the two alignments.
@compute @workgroup_size(THREADS)
fn copy_pieces(me: FbThread) {
    if fb_item(me) / TEAM >= arrayLength(&pieces) { return; }
    let piece = pieces[fb_item(me) / TEAM];
    let end = piece.x + piece.z;
    for (var first = piece.x / 4 + fb_item(me) % TEAM; 4 * first < end; first += 4 * TEAM) {
        let words = first + vec4u(0, 1, 2, 3) * TEAM;
        let bits = vec4u(realigned(piece, words.x), realigned(piece, words.y), realigned(piece, words.z), realigned(piece, words.w));
        for (var k = 0; k < 4; k++) {
            if 4 * words[k] < end { store_masked(words[k], mask_within(words[k], piece.x, end), bits[k]); }
        }
    }
}

// Bytes from `start` up to `end`, and an element of `width` bytes, which `pattern` repeats.
struct Run {
    start: u32,
    end: u32,
    pattern: u32,
    width: u32,
    counter: u32,
}
@group(0) @binding(2) var<uniform> run: Run;

fn word_of_run(me: FbThread, k: u32) -> u32 {
    return run.start / 4 + (fb_block(me).x * WORDS_OF_THREAD + k) * THREADS + fb_thread(me).x;
}

// The run is whole words.
@compute @workgroup_size(THREADS)
fn fill(me: FbThread) {
    for (var k = 0u; k < WORDS_OF_THREAD; k++) {
        let word = word_of_run(me, k);
        if 4 * word < run.end { atomicStore(&destination[word], run.pattern); }
    }
}

// Adds to a 64-bit counter the number of the source's elements that are not the pattern.
@compute @workgroup_size(THREADS)
fn count_differences(me: FbThread) {
    var found = 0u;
    for (var k = 0u; k < WORDS_OF_THREAD; k++) {
        let word = word_of_run(me, k);
        if 4 * word >= run.end { break; }
        let different = (source[word] ^ run.pattern) & mask_within(word, run.start, run.end);
        for (var byte = 0u; different != 0 && byte < 4; byte += run.width) {
            found += u32((different & mask_within(0u, byte, byte + run.width)) != 0);
        }
    }
    if found != 0 && atomicAdd(&destination[run.counter / 4], found) > ~found {
        atomicAdd(&destination[run.counter / 4 + 1], 1u);
    }
}
