//! The page as Chromium lays it out.

use std::process::Command;

use serde_json::{Value, json};

use crate::page::draw;
use crate::pytorch::snapshot;
use crate::read;
use crate::writers::pickled;

fn inspect(html: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("page.html"), html).unwrap();
    std::fs::write(folder.path().join("inspect.html"), include_str!("inspect.html")).unwrap();
    let output = Command::new("chromium")
        // Its sandbox does not start in a container.
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!("--user-data-dir={}", folder.path().join("profile").display()))
        .arg(folder.path().join("inspect.html"))
        .output()
        .expect("chromium is installed");
    let dom = String::from_utf8(output.stdout).unwrap();
    let body = dom.split_once("<body>").and_then(|(_, rest)| rest.split_once("</body>"));
    let (body, _) = body.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    serde_json::from_str(&html_escape::decode_html_entities(body)).expect(body)
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_draws_every_part_and_shows_names_as_text() {
    let markup = "</title></svg></pre><script>document.body.remove()</script><img src=x>&amp;\"'";
    let file = "w".repeat(250) + ".py";
    let mut snapshot = snapshot();
    snapshot["device_traces"][1][1]["frames"] =
        json!([{"filename": "a.py", "line": 1, "name": markup}, {"filename": file, "line": 2, "name": "f"}]);
    let expected = json!({
        "heading": "</title><b>log",
        "figures": ["1.0 KiB", "3.0 MiB", "2.9 KiB", "2"],
        "holders": [format!("{markup} (a.py:1)"), "unnamed, 300 B each", "unnamed, 50 B each", "unnamed, 5 B each"],
        "stacks": [format!("a.py:1 {markup}\n{file}:2 f")],
        "foreign_elements": 0,
        "requests": 0,
        "drawn": 4,
        "tall_sections": ["timeline", "map", "holders", "sizes", "streams"],
        "clipped_labels": 0,
        "overflows": false,
    });
    assert_eq!(inspect(&draw(&read(pickled(&snapshot)))), expected);
}
