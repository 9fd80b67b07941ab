//! The device's side of an exchange, on a device that delays its work, sees races and fails on request.

use anyhow::{Result, ensure};
use forebay_conformance::sim::{Sim, SimOptions};

use crate::bad_input::require_alike;
use crate::layouts::Transposition;
use crate::{World, results};

fn sim(world: &World) -> std::sync::Arc<Sim> {
    Sim::new(SimOptions { seed: world.ranks.rank() as u64, ..SimOptions::default() })
}

pub fn no_route_races_on_the_device(world: &World) -> Result<()> {
    let sim = sim(world);
    let world = World::on(&sim.device())?;
    results::random_layouts_give_the_global_array(&world)?;
    results::halos_are_filled_with_their_corners(&world)?;
    ensure!(sim.violations().is_empty(), "{:?}", sim.violations());
    Ok(())
}

/// Afterwards nothing races with the self copy, and the plan still works.
pub fn any_failed_driver_call_fails_alike_everywhere(world: &World) -> Result<()> {
    let sim = sim(world);
    let world = World::on(&sim.device())?;
    for options in world.every_way().iter().step_by(3) {
        let (mut case, mut failures) = (Transposition::new(&world, options)?, 0);
        for call in 0..60 {
            let (mut output, input) = case.buffers(&world)?;
            if world.ranks.rank() == call % world.ranks.count() {
                sim.fail_call(sim.calls().len() + call);
            }
            let outcome = case.plan.run(&world.stream, &mut output, &input);
            sim.fail_call(0);
            require_alike(&world, outcome.as_ref().err())?;
            failures += usize::from(outcome.is_err());
            world.stream.synchronize()?;
            let result = world.stream.download(&output)?;
            ensure!(outcome.is_err() || result == case.expected, "a failure of call {call} went unnoticed");
        }
        ensure!(failures > 0, "no failure was noticed");
        case.check(&world)?;
    }
    ensure!(sim.violations().is_empty(), "{:?}", sim.violations());
    Ok(())
}
