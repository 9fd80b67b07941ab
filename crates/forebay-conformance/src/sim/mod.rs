//! A device for tests. It delays and interleaves its streams from a seed, checks that every two
//! conflicting accesses are ordered, counts its calls, and fails any one of them on request.

mod backend;
mod clock;
mod copies;
mod kernels;
mod memory;
mod sharing;
mod streams;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use forebay::Device;
use forebay_hal::cpu::HostChunks;
use forebay_hal::{Error, ErrorKind, NativeStream, Properties, Result, StreamHandle};
use parking_lot::{Condvar, Mutex, MutexGuard};

use self::clock::{Clock, Moment};
pub use self::kernels::SimKernel;
use self::memory::{Breach, Memory};
use self::streams::{Step, Streams};

/// What kind of device to simulate.
#[derive(Clone, Copy, Debug)]
pub struct SimOptions {
    /// Decides when work runs.
    pub seed: u64,
    /// Bytes of memory.
    pub memory: u64,
    /// `None` for a device like an OpenCL one, with no virtual memory and no pointers.
    pub granule: Option<u64>,
}

impl Default for SimOptions {
    /// Tiny pages, so that small and quick tests move many.
    fn default() -> Self {
        Self { seed: 0, memory: 16 << 30, granule: Some(4096) }
    }
}

/// The simulated device.
pub struct Sim {
    properties: Properties,
    state: Mutex<State>,
    callback_finished: Condvar,
    host_chunks: HostChunks,
    this: Weak<Sim>,
}

#[derive(Default)]
struct State {
    memory: Memory,
    streams: Streams,
    events: HashMap<u64, Event>,
    /// What the host has been told is complete.
    host: Clock,
    random: fastrand::Rng,
    calls: Vec<&'static str>,
    failing_call: Option<usize>,
    last_call_before_fault: Option<usize>,
    ignores_waits: bool,
    room_for_a_stream: u64,
    violations: Vec<Breach>,
    after_graphs: Vec<forebay_hal::Callback>,
    own_kernels: Vec<SimKernel>,
}

#[derive(Clone)]
struct Event {
    moment: Moment,
    clock: Clock,
    time: std::time::Instant,
}

impl Sim {
    /// A new device.
    pub fn new(options: SimOptions) -> Arc<Sim> {
        let properties = Properties {
            model: "simulated device".to_owned(),
            architecture: "none".to_owned(),
            driver: format!("seed {}", options.seed),
            compute_units: 1,
            warp_threads: 1,
            total_memory: options.memory,
            chunk_alignment: 256,
            page_granule: options.granule,
            has_pointers: options.granule.is_some(),
            shares_host_memory: false,
            is_software: false,
            copies_pageable_directly: false,
            has_managed_memory: options.granule.is_some(),
        };
        let memory = if properties.has_pointers { Memory::default() } else { Memory::without_pointers() };
        let state =
            Mutex::new(State { memory, random: fastrand::Rng::with_seed(options.seed), ..State::default() });
        Arc::new_cyclic(|this| Sim {
            properties,
            state,
            callback_finished: Condvar::new(),
            host_chunks: HostChunks::default(),
            this: this.clone(),
        })
    }

    /// From now on a new stream is refused unless `bytes` are free.
    pub fn need_room_for_streams(&self, bytes: u64) {
        self.state.lock().room_for_a_stream = bytes;
    }

    /// Opens it as a Forebay device named `sim`.
    pub fn device(self: &Arc<Self>) -> Device {
        Device::from_backend("sim", Arc::clone(self) as _)
    }

    /// The name of each call so far, in order.
    pub fn calls(&self) -> Vec<&'static str> {
        self.state.lock().calls.clone()
    }

    /// Makes the call with this index in [`calls`](Self::calls) fail.
    pub fn fail_call(&self, index: usize) {
        self.state.lock().failing_call = Some(index);
    }

    /// Makes every call after the one with this index fail, as after a kernel's illegal access.
    pub fn fault_after(&self, index: usize) {
        self.state.lock().last_call_before_fault = Some(index);
    }

    /// Makes waits between streams do nothing, to show that the checker notices.
    pub fn ignore_waits(&self, ignore: bool) {
        self.state.lock().ignores_waits = ignore;
    }

    /// Begins or ends a graph capture, as a stream's owner might. Until it ends, any use of the
    /// stream is a violation.
    ///
    /// # Panics
    /// If the stream is not live.
    pub fn set_capturing(&self, stream: NativeStream, is_capturing: bool) {
        let streams = &mut self.state.lock().streams;
        let stream = streams.find(StreamHandle(stream.0 as u64)).expect("the stream is live");
        streams.all[stream].is_capturing = is_capturing;
    }

    /// Every unordered access and other breach of the back-end contract so far.
    pub fn violations(&self) -> Vec<String> {
        self.state.lock().violations.clone()
    }

    /// As [`violations`](Self::violations), and forgets them.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().violations)
    }

    /// How many chunks, pages, mappings, reservations, streams and events have not been given back.
    pub fn resources(&self) -> usize {
        let state = self.state.lock();
        state.memory.resources() + state.streams.open() + state.events.len()
    }

    /// Bytes in device chunks and pages.
    pub fn bytes_held(&self) -> u64 {
        self.state.lock().memory.held
    }

    /// Makes one call that may be told to fail, in which case it does nothing.
    fn call<T>(
        &self,
        name: &'static str,
        call: impl FnOnce(&mut MutexGuard<'_, State>) -> Result<T, Breach>,
    ) -> Result<T> {
        let (mut state, injected) = self.begin(name);
        injected?;
        call(&mut state).map_err(|breach| state.violation(name, breach))
    }

    /// Makes one call that gives something back, which it does even if told to fail.
    fn give_back(
        &self,
        name: &'static str,
        call: impl FnOnce(&mut State) -> Result<(), Breach>,
    ) -> Result<()> {
        let (mut state, injected) = self.begin(name);
        call(&mut state).map_err(|breach| state.violation(name, breach)).and(injected)
    }

    fn begin(&self, name: &'static str) -> (MutexGuard<'_, State>, Result<()>) {
        let mut state = self.state.lock();
        let fails = state.failing_call == Some(state.calls.len());
        if state.last_call_before_fault.is_some_and(|last| last < state.calls.len()) {
            return (
                state,
                Err(Error { kind: ErrorKind::Fault, ..Error::failed(name, "an illegal access") }),
            );
        }
        state.calls.push(name);
        // Slower than work is queued, so that some is nearly always in flight.
        if state.random.u8(..4) == 0 {
            let busy: Vec<usize> =
                (0..state.streams.all.len()).filter(|&i| !state.streams.all[i].queue.is_empty()).collect();
            if let Some(stream) = state.random.choice(busy) {
                self.step(&mut state, stream);
            }
        }
        (state, if fails { Err(Error::failed(name, "failed on request")) } else { Ok(()) })
    }

    /// Returns whether anything ran or started.
    fn step(&self, state: &mut State, stream: usize) -> bool {
        match state.streams.step(stream, &mut state.memory) {
            Step::Ran => true,
            Step::Blocked => false,
            Step::Start(stream, callback) => {
                let sim = self.this.upgrade().expect("a call is in progress");
                std::thread::spawn(move || {
                    callback();
                    sim.state.lock().streams.finish_callback(stream);
                    sim.callback_finished.notify_all();
                });
                true
            }
        }
    }

    /// Runs just what `event` needs, and leaves all other work pending.
    fn complete(&self, state: &mut MutexGuard<'_, State>, event: &Event) {
        while !state.streams.is_complete(event.moment) {
            if !self.step(state, event.moment.stream) {
                self.callback_finished.wait(state);
            }
        }
        state.host.join(&event.clock);
    }
}

impl State {
    fn violation(&mut self, call: &'static str, breach: Breach) -> Error {
        self.violations.push(format!("{call}: {breach}"));
        Error::failed(call, breach)
    }

    fn end_of(&self, stream: usize) -> Event {
        let clock = self.streams.all[stream].clock.clone();
        Event { moment: self.streams.end(stream), clock, time: std::time::Instant::now() }
    }

    fn event(&self, handle: forebay_hal::EventHandle) -> Result<Event, Breach> {
        self.events.get(&handle.0).cloned().ok_or(format!("used {handle:?}, which is not live"))
    }

    fn query(&mut self, event: &Event) -> bool {
        let is_complete = self.streams.is_complete(event.moment);
        if is_complete {
            self.host.join(&event.clock);
        }
        is_complete
    }
}
