//! Each checker objects to the bug that it looks for, planted by a meddler or a rogue client.

use std::time::Duration;

use serde_json::json;

use super::cases::{hand_to_a_stranger, refuse};
use super::checkers::{PATIENCE, has_a_retry, waits_as_asked, writes_nothing};
use super::rig::{Mode, Rig};
use super::side_by_side;
use crate::faults::meddler::{After, Answer, Before, OnEvent};
use crate::faults::report;
use crate::harness::{Api, eventually_within};

/// None of these bugs passes with time.
const BRIEFLY: Duration = Duration::from_secs(2);

#[test]
fn each_checker_objects_to_its_planted_bug() {
    let bugs: [super::Case; 7] = [
        ("a write that is acknowledged and never made", unmade_write),
        ("a watch that hides a change", hidden_change),
        ("one member waits for the other", shared_queue),
        ("a rogue client deletes a copy", rogue_deletion),
        ("a stranger passes for the member", impostor),
        ("Retry-After is lost", lost_retry_after),
        ("429 is taken for a failure", throttling_as_failure),
    ];
    side_by_side(&bugs.map(|bug| (bug, Mode::Push)), |_| ());
    report("planted member bugs", format!("{} of {0} caught", bugs.len()));
}

fn unmade_write(rig: &mut Rig) {
    rig.faulty
        .meddler
        .before(|call| if call.is_write() { Before::Answer(Answer::new(200, &call.json())) } else { Before::Pass });
    rig.create();
    rig.converges(&rig.healthy, PATIENCE).unwrap();
    rig.converges(&rig.faulty, BRIEFLY).unwrap_err();
}

fn hidden_change(rig: &mut Rig) {
    // A list would show the change too.
    rig.faulty.meddler.before(|call| if call.path.contains("configmaps") { Before::Hang } else { Before::Pass });
    rig.faulty.meddler.on_event(|_, _| OnEvent::Drop);
    rig.tamper(&rig.any_name());
    assert!(rig.converges(&rig.faulty, BRIEFLY).unwrap_err().contains("tampered"));
}

fn shared_queue(rig: &mut Rig) {
    [&rig.faulty, &rig.healthy].iter().for_each(|side| side.meddler.before(|_| Before::Hold));
    rig.create();
    rig.converges(&rig.healthy, BRIEFLY).unwrap_err();
}

/// The agent makes the copy again, so only its UID or the log can tell.
fn rogue_deletion(rig: &mut Rig) {
    let path = rig.path(&rig.any_name());
    rig.faulty.api.delete(&path);
    rig.converges(&rig.faulty, PATIENCE).unwrap();
    assert!(rig.lost_nothing(&rig.faulty).unwrap_err().contains("was deleted"));
    Api::new(&rig.healthy.meddler.kubeconfig).delete(&format!("{path}?dryRun=All"));
    assert!(rig.lost_nothing(&rig.healthy).unwrap_err().contains("was sent a deletion"));
}

fn impostor(rig: &mut Rig) {
    let (meddler, system) = (rig.faulty.meddler.clone(), "/api/v1/namespaces/kube-system");
    let ours = rig.faulty.api.get(system).unwrap();
    meddler.after(move |call, answer| {
        if call.path == system {
            answer.set_json(&ours);
        }
        After::Pass
    });
    let (_, mark) = hand_to_a_stranger(rig);
    meddler.cut();
    rig.create();
    eventually_within(PATIENCE, "the checker objects", || writes_nothing(&meddler.log_since(mark)).is_err());
}

/// The checker is told of a longer wait than the agent is.
fn lost_retry_after(rig: &mut Rig) {
    let meddler = rig.faulty.meddler.clone();
    meddler.before(|call| refuse(call, Answer::new(429, &json!("Too many requests"))));
    let mark = meddler.mark();
    rig.create();
    eventually_within(PATIENCE, "a copy is tried again", || has_a_retry(&meddler.log_since(mark)));
    waits_as_asked(&meddler.log_since(mark), Duration::from_secs(60)).unwrap_err();
}

fn throttling_as_failure(rig: &mut Rig) {
    rig.faulty.meddler.before(|call| refuse(call, Answer::status(500, "TooManyRequests")));
    eventually_within(PATIENCE, "the checker objects", || rig.looks_alive().is_err());
}
