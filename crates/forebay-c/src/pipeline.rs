//! The batch pipeline.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use forebay::raw;
use forebay::{Arena, Dumps, Finished, Pipeline, PipelineOptions};

use crate::arena::{OpenScope, forebay_scope_work};
use crate::handle::{self, get, get_mut};
use crate::status::{Failure, Result, forebay_status, guard};
use crate::values::{Slot, Text, User, address, put, required};

/// A `forebay_pipeline`.
pub struct Batches {
    pipeline: Pipeline<(), Failure>,
    /// Of the batches under way, oldest first.
    users: VecDeque<User>,
}

/// A batch whose work has completed, or none.
#[repr(C)]
pub struct forebay_finished {
    /// Whether there is one.
    pub is_present: bool,
    /// How many batches came before it.
    pub index: u64,
    /// What it was submitted with.
    pub user: User,
}

/// Runs `step`, and reports the batch that it finishes. That batch's failure is the result.
fn advance(
    pipeline: *mut Batches,
    report: Slot<'_, forebay_finished>,
    step: impl FnOnce(&mut Batches) -> Option<Finished<(), Failure>>,
) -> Result {
    let (mut batches, report) = (get_mut(pipeline)?, required(report, "the place for the finished batch")?);
    let none = User(std::ptr::null_mut());
    let Some(Finished { index, result, dump, .. }) = step(&mut batches) else {
        report.write(forebay_finished { is_present: false, index: 0, user: none });
        return Ok(());
    };
    report.write(forebay_finished {
        is_present: true,
        index,
        user: batches.users.pop_front().unwrap_or(none),
    });
    result.map_err(|failure| match dump {
        Some(Ok(path)) => failure.and(format_args!("its dump is {}", path.display())),
        Some(Err(error)) => failure.and(error),
        None => failure,
    })
}

/// Overlaps the upload, work and download of up to `depth` batches in an arena, or of 4 for zero. Unless `dump_folder`
/// is null, a failed batch's inputs and settings go there.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pipeline_create(
    arena: *mut Arena,
    depth: usize,
    dump_folder: Text,
    pipeline: Option<&mut MaybeUninit<*mut Batches>>,
) -> forebay_status {
    guard(|| {
        let depth = if depth == 0 { PipelineOptions::default().depth } else { depth };
        let options = PipelineOptions { depth, dumps: dump_folder.optional("the folder")?.map(Dumps::new) };
        put(pipeline, || {
            handle::create(Batches {
                pipeline: Pipeline::new(&*get(arena)?, options)?,
                users: VecDeque::new(),
            })
        })
    })
}

/// Abandons the batches that are under way. Their queued work still runs.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pipeline_destroy(pipeline: *mut Batches) -> forebay_status {
    guard(|| handle::destroy(pipeline))
}

/// Has `work` queue the next batch. If `depth` are under way, it first waits for the oldest and reports that one.
/// A failure with `finished->is_present` is that earlier batch's, and the new one has still been submitted.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pipeline_submit(
    pipeline: *mut Batches,
    work: forebay_scope_work,
    user: User,
    finished: Option<&mut MaybeUninit<forebay_finished>>,
) -> forebay_status {
    guard(|| {
        required(work, "the work")?;
        advance(pipeline, finished, |batches| {
            batches.users.push_back(user);
            batches.pipeline.submit(|job| OpenScope::run(job, Some(job), work, user))
        })
    })
}

/// Waits for the oldest batch under way, if there is one, and reports it. It fails if that has.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pipeline_wait(
    pipeline: *mut Batches,
    finished: Option<&mut MaybeUninit<forebay_finished>>,
) -> forebay_status {
    guard(|| advance(pipeline, finished, |batches| batches.pipeline.wait()))
}

/// The same, only if that batch has finished.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_pipeline_poll(
    pipeline: *mut Batches,
    finished: Option<&mut MaybeUninit<forebay_finished>>,
) -> forebay_status {
    guard(|| advance(pipeline, finished, |batches| batches.pipeline.poll()))
}

/// Uploads into the batch's memory, beside earlier batches' work. It is finished with pageable memory on return; a
/// pinned allocation costs the host no copy, and must stay as it is until the batch has finished.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_job_input(
    job: *mut OpenScope,
    name: Text,
    from: *const c_void,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| {
        OpenScope::put_buffer(job, &name, pointer, |open, name| {
            // SAFETY: the caller's promise.
            Ok(unsafe { raw::input(open.job()?, name, address(from), bytes as u64) }?)
        })
    })
}

/// Allocates memory that later batches stay clear of, so that its download does not hold them up.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_job_output(
    job: *mut OpenScope,
    name: Text,
    bytes: usize,
    pointer: Option<&mut MaybeUninit<*mut c_void>>,
) -> forebay_status {
    guard(|| OpenScope::put_buffer(job, &name, pointer, |open, name| Ok(open.job()?.output(name, bytes)?)))
}

/// Queues a download behind the batch's work so far, to be read once the batch has finished. If `to` is pageable, this
/// waits for that work instead.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_job_download(
    job: *mut OpenScope,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> forebay_status {
    guard(|| {
        // SAFETY: the caller's promise.
        Ok(unsafe { raw::download(OpenScope::get(job)?.job()?, address(to), address(from), bytes as u64) }?)
    })
}

/// Notes a setting, for the dump that is written if the batch fails.
#[unsafe(no_mangle)]
pub extern "C" fn forebay_job_setting(job: *mut OpenScope, key: Text, value: Text) -> forebay_status {
    guard(|| Ok(OpenScope::get(job)?.job()?.setting(key.get("the key")?, value.get("the value")?)?))
}
