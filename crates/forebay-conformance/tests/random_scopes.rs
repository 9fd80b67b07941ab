//! Seeded programs over arenas and graphs. The simulated device sees any race, and a model any wrong value.

use fastrand::Rng;
use forebay::{Arena, Buffer, Error, Job, Pipeline, PipelineOptions, Result, Scope, Stream, ViewMut};
use forebay_conformance::Axpy;
use forebay_conformance::sim::{Sim, SimOptions};

fn on_each_seed(seeds: u64, program: impl Fn(&forebay::Device, &mut Rng)) {
    for seed in 0..seeds {
        let sim = Sim::new(SimOptions { seed, ..SimOptions::default() });
        program(&sim.device(), &mut Rng::with_seed(seed));
        assert_eq!((sim.violations(), sim.resources()), (vec![], 0), "seed {seed}");
    }
}

struct Checker<'a> {
    streams: &'a [Stream],
    /// One counter of wrong bytes for each stream.
    wrong: Vec<Buffer<u64>>,
    random: &'a mut Rng,
}

impl Checker<'_> {
    fn fill<'v>(&mut self, view: Result<ViewMut<'v, u8>>) -> Option<(ViewMut<'v, u8>, u8)> {
        let mut view =
            view.inspect_err(|error| assert!(matches!(error, Error::ArenaExhausted(_)), "{error}")).ok()?;
        let value = self.random.u8(..);
        self.streams[self.random.usize(..self.streams.len())].fill(&mut view, value).unwrap();
        Some((view, value))
    }

    fn check(&mut self, (view, value): &(ViewMut<'_, u8>, u8)) {
        let stream = self.random.usize(..self.streams.len());
        self.streams[stream].count_differences(&mut self.wrong[stream], view, *value).unwrap();
    }

    fn play(&mut self, job: &Job<'_>, scope: &Scope<'_>, depth: u32) {
        let mut live = Vec::new();
        for _ in 0..self.random.u32(..7) {
            let len = self.random.usize(..3000);
            match self.random.u32(..7) {
                0 | 1 if depth < 3 => scope.scratch(|inner| self.play(job, inner, depth + 1)),
                2 => live.extend(self.fill(job.alloc("batch", len))),
                3 => live.extend(self.fill(job.output("output", len))),
                4 => live.extend(self.fill(job.input("input", &vec![0; len]))),
                _ => live.extend(self.fill(scope.alloc("own", len))),
            }
        }
        live.iter().for_each(|filled| self.check(filled));
    }
}

#[test]
fn arenas_never_let_two_lifetimes_meet() {
    on_each_seed(150, |device, random| {
        let streams: Vec<Stream> = (0..random.usize(1..4)).map(|_| device.stream().unwrap()).collect();
        let arena = Arena::new(&streams[0], random.u64(4 << 10..80 << 10)).unwrap();
        let options = |depth| PipelineOptions { depth, ..PipelineOptions::default() };
        let mut pipelines: [Pipeline<()>; 2] =
            [2, 4].map(|depth| Pipeline::new(&arena, options(depth)).unwrap());
        let wrong = streams.iter().map(|stream| stream.alloc_zeroed(1).unwrap()).collect();
        let (mut checker, mut permanents) = (Checker { streams: &streams, wrong, random }, Vec::new());
        for _ in 0..25 {
            let pipeline = &mut pipelines[checker.random.usize(..2)];
            let earlier = pipeline.submit(|job| {
                // Half the time the batch's own stream does the work, which is the quick path.
                if checker.random.bool() {
                    job.scratch(|scratch| scratch.alloc_zeroed::<u8>("quick", 2000).map(drop)).ok();
                    job.alloc_zeroed::<u8>("quick", checker.random.usize(..2000)).ok();
                }
                checker.play(job, job, 0);
                Ok(())
            });
            earlier.into_iter().for_each(|batch| batch.result.unwrap());
            match checker.random.u32(..10) {
                0 => permanents.extend(arena.permanent::<u8>(&streams[0], "permanent", 700).ok()),
                1 => drop(permanents.pop()),
                _ => {}
            }
            permanents.iter_mut().for_each(|permanent| streams[0].zero(permanent).unwrap());
        }
        assert!(checker.wrong.iter().all(|wrong| streams[0].download(wrong).unwrap() == [0]));
    });
}

const LEN: usize = 70;

#[test]
fn a_replay_does_what_the_captured_calls_would_have() {
    on_each_seed(150, |device, random| {
        let (streams, axpy) = ([(); 2].map(|()| device.stream().unwrap()), Axpy::new(device).unwrap());
        let mut buffers: Vec<Buffer<u32>> =
            (1..5).map(|value| streams[0].upload(&[value; LEN]).unwrap()).collect();
        // Each step is `to += a * from`, or with no `a`, a new buffer in place of `to` that copies `from`.
        let (mut steps, mut places) = (Vec::new(), Vec::from_iter(0..4));
        let (mut graph, mut made) = streams[0]
            .capture("random", |main| {
                let mut forks = [main.fork()?, main.fork()?];
                let mut made: Vec<Buffer<u32>> =
                    (0..3).map(|_| main.alloc_zeroed(LEN)).collect::<Result<_>>()?;
                places.extend(4..7);
                for _ in 0..40 {
                    // Enough for lanes to be reused.
                    forks[random.usize(..2)] = main.fork()?;
                    let stream = [main, &forks[0], &forks[1]][random.usize(..3)];
                    random.shuffle(&mut places);
                    let (to, from, a) = (places[0], places[1], random.u32(1..9));
                    let mut all: Vec<&mut Buffer<u32>> = buffers.iter_mut().chain(&mut made).collect();
                    let [written, read] = all.get_disjoint_mut([to, from]).unwrap();
                    if to >= 4 && random.bool() {
                        **written = stream.alloc(LEN)?;
                        stream.copy(*written, *read)?;
                        steps.push((to, from, None));
                    } else {
                        axpy.queue(stream, a, *read, *written)?;
                        steps.push((to, from, Some(a)));
                    }
                }
                Ok::<_, Error>(made)
            })
            .unwrap();
        let mut model = [1u32, 2, 3, 4, 0, 0, 0];
        for round in 0..4 {
            let (index, mut any) = (random.usize(..buffers.len()), || &streams[random.usize(..2)]);
            any().fill(&mut buffers[index], round).unwrap();
            model[index] = round;
            any().replay(&mut graph, Vec::from_iter(buffers.iter_mut().chain(&mut made))).unwrap();
            model[4..].fill(0);
            for &(to, from, a) in &steps {
                model[to] = a.map_or(model[from], |a| model[to].wrapping_add(a.wrapping_mul(model[from])));
            }
            if round == 1 {
                drop((buffers.pop(), made.pop()));
            }
        }
        drop(graph);
        for (buffer, value) in buffers.iter().zip(model).chain(made.iter().zip(model[4..].iter().copied())) {
            assert_eq!(streams[1].download(buffer).unwrap(), [value; LEN]);
        }
    });
}
