//! The suite's kernels on the simulated device, which knows them by name. Any source compiles to itself.

use forebay_hal::{Address, Error, Result, StreamHandle};
use forebay_hal::{
    Compilation, Compiled, KernelHandle, KernelInfo, Kernels, LaunchShape, ModuleHandle, Parameters,
};

use super::Sim;
use super::backend::on_memory;
use super::memory::Extents;

const KERNELS: [(&str, &[u32]); 5] = [
    ("axpy", &[8, 8, 4, 8]),
    ("read_table", &[8]),
    ("report_odd", &[8, 8, 8]),
    ("reverse", &[8, 8]),
    ("describe", &[1, 8, 12]),
];
/// A module is the chunk that holds its one constant, so its launches keep it in use.
const TABLE_BYTES: u64 = 32;
const MODULE_BYTES: u64 = 256;
const THREADS_PER_UNIT: u32 = 2048;
const SHARED_BYTES: u32 = 96 << 10;
/// The longest error log that `report_odd` can be given.
const LOG_WORDS: usize = 4 + 4 * 8;

/// Each array's address and words, and whether the access counts as a write.
type Arrays = Vec<(u64, u64, bool)>;
type Body = Box<dyn FnOnce(&mut [Vec<u32>]) + Send>;

/// A test's own kernel, for [`Sim::define_kernel`]. Both functions get the launch's arguments as integers.
#[derive(Clone, Copy)]
pub struct SimKernel {
    /// Its name in every module.
    pub name: &'static str,
    /// The size of each parameter, which is at most 8.
    pub parameter_bytes: &'static [u32],
    /// The address and 32-bit words of each array that it uses, and whether it writes them.
    pub arrays: fn(&[u64]) -> Arrays,
    /// What it does to those arrays.
    pub body: fn(&[u64], &mut [Vec<u32>]),
}

impl SimKernel {
    /// Appends a code and three values to the words of an error log, as `fb_report` does.
    pub fn report(log: &mut [u32], entry: [u32; 4]) {
        let start = 4 + 4 * log[0] as usize;
        log[0] += 1;
        if log[0] <= log[2] {
            log[start..start + 4].copy_from_slice(&entry);
        }
    }

    fn simulate(self, values: &[&[u64]]) -> (Arrays, Body) {
        let values = Vec::from_iter(values.iter().map(|value| value[0]));
        ((self.arrays)(&values), Box::new(move |arrays| (self.body)(&values, arrays)))
    }
}

impl Sim {
    /// Adds a kernel to every module, in place of any of the suite's with that name.
    pub fn define_kernel(&self, kernel: SimKernel) {
        self.state.lock().own_kernels.push(kernel);
    }
}

fn simulate(name: &str, module: u64, shape: LaunchShape, values: &[&[u64]]) -> (Arrays, Body) {
    let value = |index: usize| values[index][0];
    match name {
        "axpy" => {
            let a = value(2) as u32;
            let body = move |arrays: &mut [Vec<u32>]| {
                (0..arrays[0].len())
                    .for_each(|i| arrays[1][i] = arrays[1][i].wrapping_add(a.wrapping_mul(arrays[0][i])));
            };
            (vec![(value(0), value(3), false), (value(1), value(3), true)], Box::new(body))
        }
        "read_table" => {
            (vec![(module, 8, false), (value(0), 8, true)], Box::new(|arrays| arrays[1] = arrays[0].clone()))
        }
        "report_odd" => {
            let body = |arrays: &mut [Vec<u32>]| {
                let [x, log] = arrays else { unreachable!() };
                for (i, &odd) in (0..).zip(&*x).filter(|(_, x)| *x % 2 == 1) {
                    SimKernel::report(log, [7, i, odd, 9]);
                }
            };
            // Appends are atomic, so they do not race with each other.
            (vec![(value(0), value(1), false), (value(2), LOG_WORDS as u64, false)], Box::new(body))
        }
        "reverse" => (vec![(value(0), value(1), true)], Box::new(|arrays| arrays[0].reverse())),
        _ => {
            let triple = [value(2), value(2) >> 32, values[2][1]].map(|word| word as u32 + value(0) as u32);
            (
                vec![(value(1), 9, true)],
                Box::new(move |arrays| arrays[0] = [shape.blocks, shape.threads, triple].concat()),
            )
        }
    }
}

// SAFETY: all memory is simulated, and every access is checked.
unsafe impl Kernels for Sim {
    fn compiler(&self) -> Result<String> {
        Ok("simulated".to_owned())
    }

    fn compile(&self, Compilation { main, .. }: &Compilation) -> Result<Compiled> {
        self.call("compile", |_| Ok(()))?;
        let refused = (1..).zip(main.text.lines()).find(|(_, line)| line.starts_with("#error"));
        let log = refused.map(|(number, line)| format!("{}({number}): {line}", main.name));
        Ok(Compiled {
            binary: log.is_none().then(|| main.text.clone().into_bytes()),
            log: log.unwrap_or_default(),
        })
    }

    unsafe fn load_module(&self, _binary: &[u8]) -> Result<ModuleHandle> {
        self.obtain("load_module", MODULE_BYTES, |state| {
            Ok(ModuleHandle(state.memory.allocate(MODULE_BYTES, MODULE_BYTES)))
        })
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        self.give_back("unload_module", |state| state.memory.free(module.0, MODULE_BYTES, &state.host))
    }

    unsafe fn kernel(&self, module: ModuleHandle, name: &str) -> Result<Option<(KernelHandle, KernelInfo)>> {
        let own = self.state.lock().own_kernels.clone();
        let all = KERNELS.into_iter().chain(own.iter().map(|kernel| (kernel.name, kernel.parameter_bytes)));
        let found =
            (0..).zip(all).filter(|(_, kernel)| kernel.0 == name).last().map(|(index, (_, parameters))| {
                let info = KernelInfo {
                    registers: 16,
                    local_bytes: 0,
                    static_shared_bytes: 0,
                    most_dynamic_shared_bytes: SHARED_BYTES,
                    most_threads: 1024,
                    fixed_threads: None,
                    most_block_extents: [1024, 1024, 64],
                    most_grid_extents: [i32::MAX as u32, 65535, 65535],
                    threads_per_unit: THREADS_PER_UNIT,
                    parameter_bytes: Some(parameters.to_vec()),
                };
                (KernelHandle(module.0 + index), info)
            });
        self.call("kernel", |_| Ok(found))
    }

    unsafe fn variable(&self, module: ModuleHandle, name: &str) -> Result<Option<(Address, u64)>> {
        self.call("variable", |_| Ok((name == "table").then_some((Address(module.0), TABLE_BYTES))))
    }

    unsafe fn resident_blocks(&self, _kernel: KernelHandle, threads: u32, shared_bytes: u32) -> Result<u32> {
        self.call("resident_blocks", |_| {
            Ok((THREADS_PER_UNIT / threads).min(SHARED_BYTES / shared_bytes.max(1)).min(16))
        })
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        kernel: KernelHandle,
        shape: &LaunchShape,
        parameters: &Parameters,
    ) -> Result<()> {
        let (module, index) = (kernel.0 - kernel.0 % MODULE_BYTES, (kernel.0 % MODULE_BYTES) as usize);
        let values = Vec::from_iter(parameters.values());
        let (arrays, body) = match KERNELS.get(index) {
            Some((name, _)) => simulate(name, module, *shape, &values),
            None => {
                let own = self.state.lock().own_kernels.get(index - KERNELS.len()).copied();
                own.ok_or_else(|| Error::failed("launch", "no such kernel"))?.simulate(&values)
            }
        };
        let code = (Address(module + TABLE_BYTES), 1, false);
        let accesses =
            arrays.iter().map(|&(start, words, writes)| (Address(start), 4 * words, writes)).chain([code]);
        let run = |mut extents: Vec<Extents>| {
            extents.pop();
            on_memory(move |memory| {
                let words = |bytes: Vec<u8>| {
                    bytes.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect()
                };
                let mut arrays: Vec<Vec<u32>> =
                    extents.iter().map(|array| words(memory.read(array))).collect();
                body(&mut arrays);
                for (array, words) in extents.iter().zip(arrays) {
                    memory.write(array, &Vec::from_iter(words.into_iter().flat_map(u32::to_ne_bytes)));
                }
            })
        };
        self.call("launch", |state| state.queue_many(stream, accesses, run).map(drop))
    }
}
