// Units of one or two bytes. WGSL stores only words, and other threads may write the rest of one.

@group(0) @binding(0) var<storage, read_write> destination: array<atomic<u32>>;
@group(0) @binding(1) var<storage, read> source: array<u32>;

fn store_masked(word: u32, mask: u32, bits: u32) {
    if mask == 0xFFFFFFFFu {
        atomicStore(&destination[word], bits);
    } else {
        atomicXor(&destination[word], (atomicLoad(&destination[word]) ^ bits) & mask);
    }
}

// The bits of `word` that lie in the bytes from `start` up to `end`, of which it has some.
fn mask_within(word: u32, start: u32, end: u32) -> u32 {
    return (0xFFFFFFFFu << (8 * (max(start, 4 * word) - 4 * word))) & (0xFFFFFFFFu >> (8 * (4 * word + 4 - min(end, 4 * word + 4))));
}

fn load(at: u32) -> u32 { return source[at / 4] >> (at % 4 * 8); }
fn store(at: u32, unit: u32) { store_masked(at / 4, mask_within(at / 4, at, at + WRITTEN), unit << (at % 4 * 8)); }
