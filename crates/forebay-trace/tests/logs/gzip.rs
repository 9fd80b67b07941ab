use crate::writers::{HEADER, gzipped};
use crate::{assert_refused, changes, read};

const ROW: &str = "1,0,allocate,0x10,64,0,,p\n";

#[test]
fn joined_gzip_files_read_as_one() {
    assert_eq!(changes(&read([gzipped(HEADER), gzipped(ROW)].concat())), [64, -64]);
}

#[test]
fn a_cut_off_or_changed_gzip_file_is_refused() {
    let mut file = gzipped([HEADER, ROW].concat());
    for length in 2..file.len() {
        assert_refused(&file[..length], "the gzip data is cut off or corrupt");
    }
    assert_refused(gzipped(&file), "gzipped twice");
    let checksum = file.len() - 8;
    file[checksum] ^= 1;
    assert_refused(file, "the gzip data is cut off or corrupt");
}

#[test]
fn a_gzip_bomb_is_refused_and_a_padded_log_is_not() {
    let (log, padding) = (gzipped([HEADER, ROW].concat()), gzipped(vec![0; 1 << 20]));
    assert_eq!(changes(&read([log.clone(), padding.repeat(16)].concat())), [64, -64]);
    assert_refused([log, padding.repeat(4096)].concat(), "it inflates more than 250 times");
}
