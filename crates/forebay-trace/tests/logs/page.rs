use std::fmt::Write;

use forebay_trace::{Log, Page};

use crate::read;
use crate::writers::HEADER;

/// As if each slot had 1 KiB of addresses, and the pool always held 3 MiB.
pub fn draw(log: &Log) -> String {
    let mut page = Page::new(log);
    for step in &log.trace.steps {
        page.observe((1 << 62) + (u64::from(step.slot) << 10), 3 << 20);
    }
    page.html("</title><b>log", "sim")
}

fn path<'a>(html: &'a str, class: &str) -> &'a str {
    html.split_once(&format!("class=\"{class}\" d=\"")).expect(class).1.split_once('"').unwrap().0
}

#[test]
fn a_million_events_make_a_small_page_that_keeps_a_spike() {
    let mut file = HEADER.to_owned();
    for at in 0..500_000 {
        let size = if at == 123_457 { 1 << 40 } else { 1 + at % 1000u64 };
        writeln!(file, "1,0,allocate,{at},{size},{},block {at},", at % 100).unwrap();
        let freed = if at % 2 == 1 { (at, size) } else { (0, 0) };
        writeln!(file, "1,0,free,{},{},0,,", freed.0, freed.1).unwrap();
        if at % 2 == 0 {
            writeln!(file, "1,0,allocate,f{at},900,0,,").unwrap();
        }
    }
    let log = read(file);
    assert_eq!(log.trace.allocations, 750_000);
    let html = draw(&log);
    assert!(html.len() < 200_000, "{} bytes", html.len());
    assert_eq!(path(&html, "area spike").matches("V20.0H").count(), 1);
    assert!(html.contains("block 123457") && html.contains("all others") && html.contains("84 others"));
}

#[test]
fn the_map_gives_each_holder_and_gap_its_share() {
    let rows: String =
        (0..100).map(|at| format!("1,0,allocate,{at},{},0,{},\n", [1024, 512][at % 2], at % 2)).collect();
    let html = draw(&read([HEADER, &rows].concat()));
    let share = |class| {
        let widths = path(&html, class).split('M').skip(1).map(|run| run.split_once('h').unwrap().1);
        widths.map(|width| width.parse::<f64>().unwrap()).sum::<f64>() / 10_000.0
    };
    for (class, expected) in [("band h0", 0.5), ("band h1", 0.25), ("band gap", 0.25)] {
        assert!((share(class) - expected).abs() < 0.02, "{class}: {}", share(class));
    }
}

#[test]
fn a_log_with_no_rows_has_a_page() {
    assert!(draw(&read(HEADER)).contains("Nothing is ever live"));
}
