//! Faults of a member, against real kube-apiservers.
//!
//! Under each, the other member keeps up, no copy is lost, and the faulty one converges once the fault has ended.

mod cases;
mod checkers;
mod client;
mod planted;
mod pull;
mod restored;
mod rig;
mod sharing;

use std::thread;

use self::rig::{Mode, Rig};
use super::{report, sized};
use crate::harness::Members;

type Case = (&'static str, fn(&mut Rig));

#[test]
fn a_faulty_member_delays_no_other_loses_nothing_and_converges() {
    let all: [Case; 9] = [
        ("throttling", cases::throttling),
        ("replaced", cases::replaced),
        ("replaced behind a gateway", cases::replaced_behind_a_gateway),
        ("slow", cases::slow),
        ("hanging", cases::hanging),
        ("failing", cases::failing),
        ("unrouted", cases::unrouted),
        ("compacting", cases::compacting),
        ("expired credential", cases::expired_credential),
    ];
    let pulled = all[..sized(2, all.len())].iter().map(|case| (*case, Mode::Pull));
    let runs = Vec::from_iter(all.map(|case| (case, Mode::Push)).into_iter().chain(pulled));
    let figures = side_by_side(&runs, |rig| {
        rig.faulty.meddler.heal();
        rig.settle();
        // The watch works too.
        rig.tamper(&rig.any_name());
        rig.settle();
        [rig.operations, rig.faulty.meddler.mark()]
    });
    let [operations, requests] = [0, 1].map(|index| figures.iter().map(|one| one[index]).sum::<usize>());
    report("faulty members", format!("{} faults, {operations} operations, {requests} requests", runs.len()));
}

/// Runs each case on a hub of its own, all at once, since they mostly wait.
fn side_by_side<T: Send>(runs: &[(Case, Mode)], conclude: fn(&mut Rig) -> T) -> Vec<T> {
    let members = Members::lease();
    let apis = [&*members[0], &*members[1]];
    thread::scope(|threads| {
        let start = |(&((name, case), mode), actor): (&(Case, Mode), u64)| {
            let run = move || {
                let mut rig = Rig::new(apis, mode, actor);
                case(&mut rig);
                conclude(&mut rig)
            };
            thread::Builder::new().name(format!("{name}, {mode:?}")).spawn_scoped(threads, run).unwrap()
        };
        Vec::from_iter(runs.iter().zip(0..).map(start)).into_iter().map(|one| one.join().unwrap()).collect()
    })
}
