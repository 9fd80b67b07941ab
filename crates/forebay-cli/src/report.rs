//! Printing a command's result as text or JSON.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use serde::Serialize;

pub trait Report: Serialize {
    fn text(&self) -> String;

    fn succeeded(&self) -> bool {
        true
    }

    fn print(&self, json: bool) -> anyhow::Result<ExitCode> {
        let output = if json { serde_json::to_string_pretty(self)? } else { self.text() };
        match writeln!(std::io::stdout(), "{}", output.trim_end()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(if self.succeeded() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        }
    }
}

/// Lines of left-aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
