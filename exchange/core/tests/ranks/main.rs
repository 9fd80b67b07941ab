//! The tests that need several ranks. Run plainly, it launches itself under Open MPI's `mpirun`, with several
//! numbers of ranks, over shared memory and TCP. Under `mpirun` it runs the cases whose names hold its argument.
//!
//! `FOREBAY_DEVICE` names a device to use in place of the host. `WITH_THREADS=1` asks for `MPI_THREAD_MULTIPLE`.

mod bad_input;
mod layouts;
mod manual;
mod overlap;
mod results;
mod simulated;

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};
use forebay::{Buffer, Device, Pod, Pool, Stream};
use forebay_exchange::mpi::topology::SimpleCommunicator;
use forebay_exchange::mpi::{self, Threading};
use forebay_exchange::{PlanOptions, Ranks, Route};

struct World {
    comm: SimpleCommunicator,
    ranks: Ranks,
    stream: Stream,
    shareable: Option<Pool>,
}

impl World {
    fn on(device: &Device) -> Result<Self> {
        let comm = SimpleCommunicator::world();
        let ranks = Ranks::new(&comm, device)?;
        let shareable = (device.name() != "sim").then(|| ranks.shareable_pool(8 << 20)).transpose()?;
        Ok(Self { comm, ranks, stream: device.stream()?, shareable })
    }

    /// Every route: alone, beside shared memory, and with long messages split. Last comes the default.
    fn every_way(&self) -> Vec<PlanOptions> {
        let nccl = self.ranks.device().name().starts_with("cuda").then_some(Route::Nccl);
        let routes = [Route::Pairwise, Route::AllToAll].into_iter().chain(nccl);
        let ways = routes.flat_map(|route| {
            let alone = PlanOptions { route: Some(route), share_among: 1, ..Default::default() };
            [PlanOptions { share_among: 2, ..alone }, PlanOptions { count_limit: 101, ..alone }, alone]
        });
        ways.chain([PlanOptions::default()]).collect()
    }

    fn upload<T: Pod>(&self, values: &[T], is_shareable: bool) -> Result<Buffer<T>> {
        let pool = self.shareable.as_ref().filter(|_| is_shareable).unwrap_or(self.stream.pool());
        let mut buffer = pool.alloc(&self.stream, values.len())?;
        self.stream.upload_into(&mut buffer, values)?;
        Ok(buffer)
    }
}

type Case = (&'static str, fn(&World) -> Result<()>);

macro_rules! cases {
    ($($case:path,)*) => { &[$((stringify!($case), $case)),*] };
}

const CASES: &[Case] = cases![
    results::random_layouts_give_the_global_array,
    results::halos_are_filled_with_their_corners,
    results::all_to_all_delivers_each_block,
    results::a_shareable_input_is_not_packed,
    results::a_part_of_the_world_exchanges_alone,
    results::shared_memory_leaves_nothing_behind,
    bad_input::wrong_boxes_fail_alike_everywhere,
    bad_input::disagreements_fail_alike_everywhere,
    bad_input::running_out_of_memory_fails_alike_everywhere,
    bad_input::a_wrong_buffer_changes_no_output,
    overlap::start_returns_before_the_input_is_ready,
    overlap::a_thread_finishes_without_further_calls,
    overlap::ranks_may_finish_plans_in_different_orders,
    overlap::a_forgotten_exchange_is_harmless,
    manual::each_way_of_running_transposes_the_pencils,
    simulated::no_route_races_on_the_device,
    simulated::any_failed_driver_call_fails_alike_everywhere,
];

/// These run only when they are named in full.
const ON_REQUEST: &[Case] =
    cases![results::a_message_over_two_gibibytes_arrives, overlap::the_self_copy_runs_beside_the_transport,];

fn run_as_rank(filter: &str) -> Result<()> {
    let level = if env::var_os("WITH_THREADS").is_some_and(|on| on == "1") {
        Threading::Multiple
    } else {
        Threading::Single
    };
    let (universe, provided) = mpi::initialize_with_threading(level).expect("MPI starts once");
    ensure!(provided == level, "MPI gives {provided:?}, not {level:?}");
    let world = World::on(&Device::open(&env::var("FOREBAY_DEVICE").unwrap_or("host".to_owned()))?)?;
    let asked = ON_REQUEST.iter().filter(|(name, _)| name.split("::").any(|part| part == filter));
    let cases: Vec<_> = CASES.iter().filter(|(name, _)| name.contains(filter)).chain(asked).collect();
    ensure!(!cases.is_empty(), "no case is named {filter:?}");
    for (name, case) in &cases {
        if let Err(error) = case(&world) {
            eprintln!("{name} failed on rank {}: {error:?}", world.ranks.rank());
            mpi::traits::Communicator::abort(&world.comm, 1);
        }
    }
    if world.ranks.rank() == 0 {
        println!("{} cases passed on {:?} with {level:?}", cases.len(), world.ranks);
    }
    overlap::finalising_ends_a_started_exchange(world, universe)
}

fn main() -> Result<()> {
    let filter = env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    if env::var_os("OMPI_COMM_WORLD_SIZE").is_some() {
        return run_as_rank(&filter);
    }
    for (index, ranks) in [1, 2, 3, 4, 6].into_iter().enumerate() {
        for (other, transport) in ["self,vader", "self,tcp"].into_iter().enumerate() {
            println!("{ranks} ranks over {transport}");
            let status = Command::new("mpirun")
                .args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--timeout", "200"])
                .args(["--mca", "oob_tcp_if_include", "lo", "--mca", "btl_tcp_if_include", "lo"])
                .args(["--mca", "mpi_yield_when_idle", "1", "--mca", "pml", "ob1", "--mca", "btl", transport])
                .args(["-np", &ranks.to_string()])
                .args([env::current_exe()?.as_os_str(), filter.as_ref()])
                .env("WITH_THREADS", ((index + other) % 2).to_string())
                .status()?;
            ensure!(status.success(), "{ranks} ranks over {transport}: {status}");
        }
    }
    Ok(())
}
