// Units of four bytes or more. `convert` may call `widen` or `narrow`, which work on bits because Metal has no f64.

@group(0) @binding(0) var<storage, read_write> destination: array<Unit>;
@group(0) @binding(1) var<storage, read> source: array<ReadUnit>;

fn load(at: u32) -> Unit { return convert(source[at / READ]); }
fn store(at: u32, unit: Unit) { destination[at / WRITTEN] = unit; }

const SIGN = 0x80000000u;
// The difference between the two formats' exponent biases.
const REBIAS = 1023 - 127;

fn widen(bits: u32) -> vec2u {
    var exponent = i32((bits >> 23) & 0xFF);
    var fraction = bits & 0x7FFFFF;
    if exponent == 0xFF {
        exponent = 0x7FF - REBIAS;
        fraction |= select(0u, 0x400000u, fraction != 0);
    } else if exponent == 0 {
        if fraction == 0 { return vec2u(0, bits); }
        let shift = countLeadingZeros(fraction) - 8;
        exponent = 1 - i32(shift);
        fraction = (fraction << shift) & 0x7FFFFF;
    }
    return vec2u(fraction << 29, (bits & SIGN) | (u32(exponent + REBIAS) << 20) | (fraction >> 3));
}

// Rounds to the nearest, and ties to even.
fn narrow(bits: vec2u) -> u32 {
    let exponent = i32((bits.y >> 20) & 0x7FF) - REBIAS;
    // 24 bits and seven more, of which the last stands for all the rest.
    let significand = (1u << 30) | ((bits.y & 0xFFFFF) << 10) | (bits.x >> 22) | u32((bits.x & 0x3FFFFF) != 0);
    var magnitude = 0u;
    if exponent >= 0xFF {
        let is_nan = exponent == 0x7FF - REBIAS && significand != 1u << 30;
        magnitude = 0x7F800000 | select(0u, 0x400000 | (significand >> 7), is_nan);
    } else if exponent >= -23 {
        let shift = u32(7 + max(1 - exponent, 0));
        let rounded = (significand + (1u << (shift - 1)) - 1 + ((significand >> shift) & 1)) >> shift;
        magnitude = (u32(max(exponent, 1) - 1) << 23) + rounded;
    }
    return (bits.y & SIGN) | magnitude;
}
