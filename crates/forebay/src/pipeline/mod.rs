//! Overlapping the upload, compute and download of successive batches.

mod evidence;
mod job;
mod queue;

pub use job::Job;
pub use queue::{Finished, Pipeline, PipelineOptions};
