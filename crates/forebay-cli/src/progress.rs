//! A progress bar on standard error, if that is a terminal and the work turns out to be long.

use std::io::{self, Read};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const QUIET_TIME: Duration = Duration::from_millis(300);

/// Dropping it clears the bar.
pub struct Progress(ProgressBar);

impl Progress {
    /// A `total` of 0 is unknown, as a pipe's length is.
    pub fn new(activity: &'static str, total: u64) -> Self {
        let template = if total > 0 { "{msg} {wide_bar} {percent:>3}%, {eta} left" } else { "{msg} {bytes}" };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden());
        Self(bar.with_style(style).with_message(activity).with_finish(ProgressFinish::AndClear))
    }

    pub fn advance(&self, amount: u64) {
        if self.0.is_hidden() && self.0.elapsed() > QUIET_TIME {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(amount);
    }

    /// Advances by the bytes that are read.
    pub fn reading(self, bytes: impl Read) -> impl Read {
        Reading { bytes, progress: self }
    }
}

struct Reading<R> {
    bytes: R,
    progress: Progress,
}

impl<R: Read> Read for Reading<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer).inspect(|&count| self.progress.advance(count as u64))
    }
}
