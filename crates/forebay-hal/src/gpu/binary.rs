//! Telling whether a compiler's output is whole.

const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";

/// The size that a binary says that it has. The driver takes no length, and trusts this one.
pub(super) fn declared_bytes(binary: &[u8]) -> u64 {
    let field = |at: usize, width: usize| {
        let Some(bytes) = binary.get(at..at + width) else { return u64::from(u32::MAX) };
        bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
    };
    let table_end = |start, entry, count| field(start, 8).saturating_add(field(entry, 2) * field(count, 2));
    match binary {
        [0x7F, b'E', b'L', b'F', ..] => table_end(32, 54, 56).max(table_end(40, 58, 60)),
        [0x50, 0xED, 0x55, 0xBA, ..] => field(6, 2).saturating_add(field(8, 8)),
        // A compressed bundle has its size from version 2 on.
        [b'C', b'C', b'O', b'B', ..] => match field(4, 2) {
            1 => 0,
            2 => field(8, 4),
            _ => field(8, 8),
        },
        _ if binary.starts_with(BUNDLE) => {
            // Each entry is an offset, a size, and a name with its length.
            let (mut entry, mut end) = (BUNDLE.len() as u64 + 8, 0);
            for _ in 0..field(BUNDLE.len(), 8) {
                if entry > binary.len() as u64 {
                    break;
                }
                let at = entry as usize;
                end = end.max(field(at, 8).saturating_add(field(at + 8, 8)));
                entry = (entry + 24).saturating_add(field(at + 16, 8));
            }
            end.max(entry)
        }
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_of_a_binary_declares_more_than_it_has() {
        let mut cubin = [b"\x7fELF".as_slice(), &[0; 252]].concat();
        (cubin[40], cubin[58], cubin[60]) = (128, 64, 2);
        let mut fatbin = [[0x50, 0xED, 0x55, 0xBA].as_slice(), &[0; 252]].concat();
        (fatbin[6], fatbin[8]) = (16, 240);
        let mut compressed = [b"CCOB".as_slice(), &[0; 252]].concat();
        (compressed[4], compressed[9]) = (2, 1);
        let mut bundle = [BUNDLE, &[0; 232]].concat();
        (bundle[24], bundle[48], bundle[60], bundle[68]) = (2, 4, 128, 128);
        for (binary, magic) in [(cubin, 4), (fatbin, 4), (compressed, 4), (bundle, BUNDLE.len())] {
            assert_eq!(declared_bytes(&binary), 256);
            assert!((magic..256).all(|len| declared_bytes(&binary[..len]) > len as u64));
        }
    }
}
