use crate::writers::HEADER;
use crate::{assert_refused, changes, holders, read, read_pool};

const POOLS: &str = "\
1,0,allocate,0x10,100,0x1,weights,cuda:0/default
1,0,allocate,0x10,30,0x2,staging,cuda:0/scratch
1,0,allocate,0x10,7,0x3,,host/default
1,0,allocate failure,(nil),999,0x1,huge,cuda:0/default
1,0,free,0x10,100,0x1,weights,cuda:0/default
";

#[test]
fn the_pool_with_the_highest_peak_is_played_unless_another_is_named() {
    let file = [HEADER, POOLS].concat();
    let log = read(&file);
    assert_eq!((&*log.pool, changes(&log), log.failed_requests), ("cuda:0/default", vec![100, -100], 1));
    let others: Vec<_> = log.other_pools.iter().map(|pool| (&*pool.name, pool.peak_live_bytes)).collect();
    assert_eq!(others, [("cuda:0/scratch", 30), ("host/default", 7)]);

    let host = read_pool(&file, "host/default");
    assert_eq!((changes(&host), host.trace.streams, host.failed_requests), (vec![7, -7], 1, 0));
    assert_eq!(holders(&read_pool(&file, "cuda:0")), ["weights 100", "staging 30"]);
    let refusal = forebay_trace::read(file.as_bytes(), Some("cuda")).err().unwrap().to_string();
    assert!(refusal.contains("no pool \"cuda\"; it has \"cuda:0/default\" (100 B)"), "{refusal}");
}

#[test]
fn names_lose_their_quoting_and_one_guarding_apostrophe() {
    let cells = ["'=1+1", "''tis", "'tis not", "\"a,\"\"b\"\"\"", " größe", "\"'\rx\""];
    let row = |(at, cell)| format!("1,0,allocate,{at},{},0,{cell},p\n", 9 - at);
    let log = read(HEADER.to_owned() + &cells.iter().enumerate().map(row).collect::<String>());
    let names: Vec<_> = log.holders(9).into_iter().map(|holder| holder.name).collect();
    assert_eq!(names, ["=1+1", "'tis", "'tis not", "a,\"b\"", "größe", "\rx"]);
}

#[test]
fn a_name_on_either_row_names_the_block() {
    let rows =
        "1,0,allocate,1,9,0,,p\n1,0,allocate,2,5,0,early,p\n1,0,free,1,9,0,late,p\n1,0,free,2,5,0,,p\n";
    assert_eq!(holders(&read([HEADER, rows].concat())), ["late 9", "early 5"]);
}

#[test]
fn a_log_that_is_cut_anywhere_in_its_last_row_keeps_the_rows_before() {
    for (start, last) in [
        (
            [HEADER, POOLS, "1,0,allocate failure,0,1,0,,cuda:0/def\n"].concat(),
            "1,0,allocate,0x20,5000,0x1,\"gr,öße\",cuda:0/default",
        ),
        ("Action,Pointer,Size,Stream\nallocate,0x10,100,0x2a5\n".to_owned(), "allocate,0x20,5000,0x2a5"),
    ] {
        for padding in [0, 200_000] {
            let cut = |at| read([start.as_bytes(), &last.as_bytes()[..at], &vec![0; padding]].concat());
            for at in 0..last.len() {
                let log = cut(at);
                assert_eq!((changes(&log), log.notes.len()), (vec![100, -100], at.min(1)), "{at}");
            }
            let whole = cut(last.len());
            assert_eq!((whole.trace.allocations, whole.notes.len()), (2, 0));
        }
    }
}

#[test]
fn lines_are_counted_through_quoted_line_ends_and_long_files() {
    let rows = "1,0,allocate,0x1,1,0,\"two\nlines\",p\n\n1,0,free,0x1,1,0,,p\n".repeat(5000);
    for line_end in ["\n", "\r\n", "\r"] {
        let file = [HEADER, &rows, "1,0,lend,0x1,1,0,,p\n"].concat().replace('\n', line_end);
        assert_refused(file, "line 20002: the action \"lend\"");
    }
}

#[test]
fn a_file_of_another_form_is_refused_with_the_cause() {
    let clean = [HEADER, POOLS].concat();
    assert_refused(clean.replace(',', ";"), "but this one has semicolons");
    assert_refused(clean.replace(',', "\t"), "but this one has tabs");
    assert_refused(format!("Runs; May,,\n{clean}"), "with no title row above it");
    assert_refused(format!("My log\n{clean}"), "line 1: no column Action in \"My log\"");
    assert_refused(clean.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "UTF-16");
    assert_refused([HEADER, &"\0".repeat(100_000), POOLS].concat(), "NUL bytes before its end");
    assert_refused(clean.replacen("staging", "\"staging", 1), "line 3: a quote is never closed");
    assert_refused(b"PK\x03\x04", "zip archive");
    assert_refused(b"BZh91AY", "not with gzip");
}

#[test]
fn rows_columns_and_streams_have_limits() {
    assert_refused(HEADER.to_owned() + &"x".repeat(2 << 20), "line 2: the row is over the limit of 1.0 MiB");
    assert_refused(HEADER.to_owned() + &",".repeat(20_000), "line 2: over the limit of 16384 columns");
    let rows: String = (0..4097).map(|at| format!("1,0,allocate,{at},1,{at},,\n")).collect();
    assert_refused(HEADER.to_owned() + &rows, "line 4098: more than 4096 streams");
}
