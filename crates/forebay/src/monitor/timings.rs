//! What the timers measured, as data, a table and a timeline.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use super::Activity;

/// 64 MB of timeline.
const MOST_INTERVALS: usize = 1_000_000;

/// The sum of all work of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer {
    /// What kind of work it is.
    pub activity: Activity,
    /// The kernel's, step's or graph's name, or the copy's direction.
    pub name: String,
    /// How often it ran.
    pub calls: u64,
    /// How long it ran in all. Waits for other streams before it began do not count.
    pub time: Duration,
    /// The bytes copied, or the sizes of the buffers that a kernel or graph was given.
    pub bytes: u64,
}

impl Timer {
    /// Bytes over time, in 10⁹ a second. `None` if either is zero.
    pub fn gigabytes_per_second(&self) -> Option<f64> {
        (self.bytes > 0 && !self.time.is_zero()).then(|| self.bytes as f64 / self.time.as_secs_f64() / 1e9)
    }
}

/// One run of some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interval {
    /// Its index in [`Timings::timers`].
    pub timer: usize,
    /// The id of its stream. `None` for a copy that the calling thread made.
    pub stream: Option<u64>,
    /// When it began, since the timers were started.
    pub start: Duration,
    /// How long it ran.
    pub time: Duration,
    /// As [`Timer::bytes`].
    pub bytes: u64,
}

/// The result of [`Device::stop_timers`](crate::Device::stop_timers). It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timings {
    /// The device's name.
    pub device: String,
    /// In the order in which each first completed.
    pub timers: Vec<Timer>,
    /// The first million runs.
    pub intervals: Vec<Interval>,
    /// Later runs, which only the timers count.
    pub omitted_intervals: u64,
    /// Indices into `timers`, sorted by activity and name.
    sorted: Vec<usize>,
}

impl Timings {
    pub(super) fn new(device: &str) -> Self {
        let (timers, intervals, sorted) = Default::default();
        Self { device: device.to_owned(), timers, intervals, omitted_intervals: 0, sorted }
    }

    pub(super) fn add(&mut self, activity: Activity, name: &str, interval: Interval) {
        let key = |&index: &usize| (self.timers[index].activity, self.timers[index].name.as_str());
        let place = self.sorted.binary_search_by_key(&(activity, name), key).unwrap_or_else(|place| {
            self.sorted.insert(place, self.timers.len());
            self.timers.push(Timer {
                activity,
                name: name.to_owned(),
                calls: 0,
                time: Duration::ZERO,
                bytes: 0,
            });
            place
        });
        let (index, timer) = (self.sorted[place], &mut self.timers[self.sorted[place]]);
        timer.calls += 1;
        timer.time += interval.time;
        timer.bytes = timer.bytes.saturating_add(interval.bytes);
        if self.intervals.len() < MOST_INTERVALS {
            self.intervals.push(Interval { timer: index, ..interval });
        } else {
            self.omitted_intervals += 1;
        }
    }

    /// The timer of this activity and name, if any such work has completed.
    pub fn timer(&self, activity: Activity, name: &str) -> Option<&Timer> {
        self.timers.iter().find(|timer| timer.activity == activity && timer.name == name)
    }

    /// Writes the intervals in Chrome's trace format, which Perfetto opens, with a track for each stream.
    pub fn write_timeline(&self, output: impl Write) -> io::Result<()> {
        let mut output = io::BufWriter::new(output);
        let name = |kind: &str, track: u64, name: &str| json!({ "ph": "M", "name": kind, "pid": 1, "tid": track, "args": { "name": name } });
        write!(
            output,
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[{}",
            name("process_name", 0, &self.device)
        )?;
        // Steps have tracks of their own, since rounding could make their work stick out of them.
        let track = |interval: &Interval| {
            let is_step =
                self.timers.get(interval.timer).is_some_and(|timer| timer.activity == Activity::Step);
            interval.stream.map_or(1, |stream| 2 * stream + u64::from(!is_step))
        };
        for track in self.intervals.iter().map(track).collect::<BTreeSet<_>>() {
            let title = match (track / 2, track % 2) {
                (0, _) => "calling threads".to_owned(),
                (stream, 0) => format!("steps of stream {stream}"),
                (stream, _) => format!("stream {stream}"),
            };
            write!(output, ",\n{}", name("thread_name", track, &title))?;
        }
        for interval in &self.intervals {
            let Some(timer) = self.timers.get(interval.timer) else { continue };
            let [start, time] = [interval.start, interval.time].map(|time| time.as_nanos() as f64 / 1e3);
            let event = json!({
                "ph": "X", "name": timer.name, "cat": timer.activity.to_string(), "pid": 1, "tid": track(interval),
                "ts": start, "dur": time, "args": { "bytes": interval.bytes },
            });
            write!(output, ",\n{event}")?;
        }
        writeln!(output, "]}}").and_then(|()| output.flush())
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.timers.iter().map(|timer| timer.name.chars().count()).max().unwrap_or(0).max(4);
        write!(
            f,
            "{:9}{:width$} {:>8} {:>11} {:>11} {:>8}",
            "", "name", "calls", "total ms", "each µs", "GB/s"
        )?;
        let mut timers: Vec<&Timer> = self.timers.iter().collect();
        timers.sort_by_key(|timer| timer.activity);
        timers.into_iter().try_for_each(|timer @ Timer { activity, name, calls, time, .. }| {
            let (total, each) = (time.as_secs_f64() * 1e3, time.as_secs_f64() * 1e6 / *calls as f64);
            write!(f, "\n{activity:9}{name:width$} {calls:8} {total:11.3} {each:11.1}")?;
            timer.gigabytes_per_second().map_or(Ok(()), |rate| write!(f, " {rate:8.1}"))
        })
    }
}
