//! Runs all the flows once without faults, and then again and again with a crash in each.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

use rand::RngExt;

use super::flows::{Flow, STORY};
use super::history::{self, Harm};
use super::simulation::Simulation;
use super::state::State;
use crate::faults::{choices, report, seed, sized};

/// How many more quiet spells a flow gets to reach its end, since a retry may be half a minute away.
const PATIENCE: usize = 4;

pub static REFERENCES: LazyLock<Vec<Reference>> = LazyLock::new(references);

/// How a flow ends without faults.
pub struct Reference {
    pub state: State,
    pub writes: usize,
    pub member_writes: usize,
}

#[derive(Debug, Default)]
pub struct Findings {
    pub differences: Vec<String>,
    pub harms: Vec<(Harm, String)>,
}

#[test]
fn a_crash_after_any_write_changes_no_outcome() {
    sweep("crashes", false);
}

#[test]
fn stale_missed_and_repeated_events_change_no_outcome() {
    sweep("crashes and faulty watches", true);
}

fn sweep(test: &str, has_faulty_watches: bool) {
    let (flows, references) = (STORY.flows(), &*REFERENCES);
    let longest = references.iter().map(|reference| reference.writes).max().unwrap();
    let is_exhaustive = sized(false, !has_faulty_watches);
    let rounds = if is_exhaustive { longest } else { sized(2, 8) };
    let (mut dice, mut crashes, mut watch_faults) = (choices(has_faulty_watches.into()), 0, 0);
    for round in 1..=rounds {
        let mut simulation = Simulation::start(choices(round as u64 + 1), has_faulty_watches);
        for (flow, reference) in flows.iter().zip(references) {
            // A short flow is swept several times over, in other interleavings.
            let last = 1 + if is_exhaustive { round - 1 } else { dice.random_range(0..longest) } % reference.writes;
            simulation.world.fuse.set(Some(last));
            let Findings { differences, harms } = play(&mut simulation, flow, Some(&reference.state), |_| {});
            assert!(
                differences.is_empty() && harms.is_empty(),
                "{} with a crash after write {last} (round {round}, seed {}): {differences:#?}\n{harms:#?}",
                flow.name,
                seed(),
            );
        }
        crashes += simulation.crashes;
        watch_faults += simulation.world.watch_faults.load(Relaxed);
    }
    assert!(crashes > rounds * flows.len() / 2, "only {crashes} crashes came about");
    assert_eq!(watch_faults > 0, has_faulty_watches);
    let writes: usize = references.iter().map(|reference| reference.writes).sum();
    report(
        test,
        format!(
            "{} flows of {writes} writes, {rounds} rounds, {crashes} crashes, {watch_faults} watch faults",
            flows.len()
        ),
    );
}

fn references() -> Vec<Reference> {
    let mut simulation = Simulation::start(choices(0), false);
    let reference = |flow: &Flow| {
        simulation.world.fuse.set(None);
        let harms = play(&mut simulation, flow, None, |_| {}).harms;
        assert!(harms.is_empty(), "{} without faults: {harms:#?}", flow.name);
        assert_eq!(history::outline(&simulation.world.model.lock().copies), flow.copies, "{}", flow.name);
        let fuse = &simulation.world.fuse;
        Reference { state: simulation.state(), writes: fuse.writes(), member_writes: fuse.member_writes() }
    };
    STORY.flows().iter().map(reference).collect()
}

/// Runs one flow to its end, and both checkers. `plant` comes first, in their sight.
pub fn play(
    simulation: &mut Simulation,
    flow: &Flow,
    wanted: Option<&State>,
    plant: impl FnOnce(&mut Simulation),
) -> Findings {
    let world = simulation.world.clone();
    let before = world.model.lock().copies.clone();
    let start = world.model.lock().log.len();
    plant(simulation);
    flow.actions.iter().for_each(|action| simulation.act(action));
    let mut differences = Vec::new();
    for _ in 0..=PATIENCE {
        simulation.settle();
        differences = wanted.map(|wanted| simulation.state().differences(wanted, |_| true)).unwrap_or_default();
        if differences.is_empty() {
            break;
        }
    }
    let harms = history::check(flow, &before, &world.model.lock().log[start..]);
    Findings { differences, harms }
}
