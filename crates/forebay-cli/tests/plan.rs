//! `forebay plan`, run as users run it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

const HEADER: &str = "id,lower,upper,size\n";
const ROWS: &str = "input,0,2,100\nhidden,1,3,300\noutput,2,4,100\nunused,4,4,0\n";

/// Standard output, or standard error on failure. The device named does not exist, so opening it fails.
fn plan_path(path: &Path, options: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_forebay"));
    let output =
        command.arg("plan").arg(path).args(options).env("FOREBAY_DEVICE", "cuda:99").output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(out.is_empty() || error.is_empty(), "{error}");
    if output.status.success() { Ok(out) } else { Err(error) }
}

fn plan(contents: impl AsRef<[u8]>, options: &[&str]) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("buffers.csv");
    std::fs::write(&path, contents).unwrap();
    plan_path(&path, options)
}

fn report(contents: &str, options: &[&str]) -> Value {
    serde_json::from_str(&plan(contents, &[options, &["--json"]].concat()).unwrap()).unwrap()
}

#[test]
fn rows_come_back_in_order_with_offsets() {
    assert_eq!(
        plan([HEADER, ROWS].concat(), &[]).unwrap(),
        "id,lower,upper,size,offset\ninput,0,2,100,300\nhidden,1,3,300,0\noutput,2,4,100,300\nunused,4,4,0,0\n"
    );
    assert_eq!(plan(HEADER, &[]).unwrap(), "id,lower,upper,size,offset\n");
}

#[test]
fn json_gives_the_totals_and_alignment_pads_only_the_plan() {
    let aligned = report(&[HEADER, ROWS].concat(), &["--alignment", "256"]);
    assert_eq!([&aligned["peak_live_bytes"], &aligned["planned_bytes"]], [400, 612]);
    assert_eq!(
        aligned["rows"][0],
        json!({"id": "input", "lower": 0, "upper": 2, "size": 100, "offset": 512})
    );
    assert!(plan(HEADER, &["--alignment", "48"]).unwrap_err().contains("a power of two"));
}

#[test]
fn ids_stay_text_and_formulas_are_defused() {
    let ordinary =
        ["007", "1e3", "a,b", "say \"x\"", "two\nlines", " padded ", "", "größe", "a=b", "'tis", "007"];
    let formulas = ["=1+1", "+a", "-a", "@SUM(A1)", "\t=1", "'=1+1"];
    let ids = [&ordinary[..], &formulas].concat();
    let rows: String = ids.iter().map(|id| format!("0,1,8,\"{}\"\n", id.replace('"', "\"\""))).collect();
    let file = format!("lower,upper,size,id\n{rows}");

    let printed = plan(&file, &[]).unwrap();
    let records = csv::Reader::from_reader(printed.as_bytes()).into_records();
    let printed_ids: Vec<_> = records.map(|record| record.unwrap()[0].to_owned()).collect();
    assert_eq!(printed_ids[..ordinary.len()], ordinary);
    assert_eq!(printed_ids[ordinary.len()..], formulas.map(|id| format!("'{id}")));

    let report = report(&file, &[]);
    assert_eq!(report["rows"].as_array().unwrap().iter().map(|row| &row["id"]).collect::<Vec<_>>(), ids);
}

#[test]
fn a_file_saved_another_way_gives_the_same_plan() {
    let clean = [HEADER, ROWS].concat();
    let expected = plan(&clean, &[]).unwrap();
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        ["\n ID , Lower,UPPER,Size\n,,,\n", &ROWS.replace(',', ", "), " \n"].concat(),
        clean.lines().map(|row| row.rsplit(',').collect::<Vec<_>>().join(",") + ",,\n").collect(),
        expected.clone(),
    ] {
        assert_eq!(plan(&saved, &[]).unwrap(), expected, "{saved}");
    }
}

#[test]
fn a_bad_row_is_refused_with_its_line_and_value() {
    for (row, complaint) in [
        ("b,5,4,8", "line 4: lower 5 is above upper 4"),
        ("b,-1,4,8", "line 4: the lower \"-1\""),
        ("b,0,,8", "line 4: the upper \"\""),
        ("b,0,4,1.5E+3", "line 4: the size \"1.5E+3\""),
        ("b,0,4,1,024", "line 4: 5 fields where the header has 4"),
        ("b,0,4", "line 4: 3 fields"),
        ("b,0,4,18446744073709551615", "line 4: the size 18446744073709551615 takes the sum"),
    ] {
        let message = plan(format!("{HEADER}a,0,1,8\n\n{row}\n"), &[]).unwrap_err();
        assert!(message.contains(complaint), "{message}");
    }
}

#[test]
fn a_file_of_another_form_is_refused_with_the_cause() {
    for (file, complaint) in [
        (&b""[..], "line 1: the file is empty"),
        (b"id;lower;upper;size\na;0;1;8\n", "comma-separated"),
        (b"My buffers\nid,lower,upper,size\n", "line 1: no column id in \"My buffers\""),
        (b"id,lower,upper,size,Size\n", "line 1: two columns are named size"),
        (b"id,lower,upper,size\ngr\xf6\xdfe,0,1,8\n", "line 2: the text is not UTF-8"),
        (b"lower,upper,size,id\n0,1,8,\"a\n0,1,8,b\n", "line 2: a quote is never closed"),
    ] {
        let message = plan(file, &[]).unwrap_err();
        assert!(message.contains(complaint), "{message}");
    }
}

#[test]
fn a_row_of_totals_is_not_taken_for_a_buffer() {
    let message = plan([HEADER, ROWS, "Total,7,13,500\n"].concat(), &[]).unwrap_err();
    assert!(message.contains("line 6: \"Total\" sums the rows above"), "{message}");
    assert_eq!(report(&[HEADER, ROWS, "total,4,5,500\n"].concat(), &[])["planned_bytes"], 500);
}

#[test]
fn files_past_the_limits_are_refused() {
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(256 << 20).unwrap();
    assert!(plan_path(sparse.path(), &[]).unwrap_err().contains("over the limit of 256.0 MiB"));
    let message = plan(HEADER.to_owned() + &",0,1,1\n".repeat(2_000_001), &[]).unwrap_err();
    assert!(message.contains("line 2000002: over the limit of 2000000 buffers"), "{message}");
}
