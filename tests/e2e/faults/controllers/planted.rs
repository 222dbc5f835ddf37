//! Plants the bug that each checker looks for, from outside the hub, and expects it to object.

use flotilla_api::json::Json;
use http::Method;
use serde_json::{Value, json};

use super::flows::{Action, STORY};
use super::history::{APPLIED, Harm};
use super::simulation::Simulation;
use super::sweep::{Findings, REFERENCES, play};
use crate::faults::choices;
use crate::harness::path_of;
use crate::harness::scene::merged;

/// Runs the flows up to the one that is named, and plants a bug at its start.
fn findings(name: &str, plant: impl FnOnce(&mut Simulation)) -> Findings {
    let (flows, mut simulation) = (STORY.flows(), Simulation::start(choices(0), false));
    let index = flows.iter().position(|flow| flow.name == name).unwrap();
    flows[..index].iter().for_each(|flow| drop(play(&mut simulation, flow, None, |_| {})));
    play(&mut simulation, &flows[index], Some(&REFERENCES[index].state), plant)
}

/// The hub mends each of these, so the end state is right, and only the history shows it.
#[track_caller]
fn assert_only_history_objects(findings: Findings, wanted: &[Harm]) {
    assert_eq!(findings.differences, [""; 0]);
    assert!(wanted.iter().all(|wanted| findings.harms.iter().any(|(harm, _)| harm == wanted)), "{findings:#?}");
}

/// A client other than the hub writes in the first member.
fn rogue(simulation: &Simulation, method: Method, path: &str, body: Value) {
    simulation.world.model.lock().write(0, &method, path, body).unwrap();
}

#[test]
fn a_deletion_that_is_acknowledged_and_not_done_is_found() {
    let found = findings("move", |simulation| simulation.world.model.lock().ignores_deletions = true);
    let is_about_web = |line: &String| line.starts_with(&format!("cluster-1 {} ", path_of(&STORY.web())));
    assert!(found.differences.iter().any(is_about_web), "{found:#?}");
}

#[test]
fn a_finalizer_that_is_never_released_is_found() {
    let held = merged(STORY.web(), json!({"metadata": {"finalizers": ["example.com/stuck"]}}));
    let found = findings("create", |simulation| simulation.act(&Action::Apply(held)));
    assert!(
        matches!(&found.differences[..], [line] if line.starts_with("hub ") && line.contains("stuck")),
        "{found:#?}"
    );
}

#[test]
fn a_copy_that_is_deleted_and_made_again_is_found() {
    let conf = format!("/api/v1/namespaces/{}/configmaps/conf", STORY.shop);
    let found = findings("add stages", |simulation| rogue(simulation, Method::DELETE, &conf, json!({})));
    assert_only_history_objects(found, &[Harm::Deleted, Harm::DependencyMissing]);
}

#[test]
fn a_move_that_ends_the_old_copy_too_soon_is_found() {
    let scaled_down = json!({"status": {"readyReplicas": 0, "availableReplicas": 0}});
    let found = findings("move", |simulation| rogue(simulation, Method::PATCH, &path_of(&STORY.web()), scaled_down));
    assert_only_history_objects(found, &[Harm::Outage]);
}

#[test]
fn a_touched_bystander_is_found() {
    let (path, patch) = (path_of(&STORY.bystander()), json!({"spec": {"replicas": 2}}));
    let found = findings("create", |simulation| rogue(simulation, Method::PATCH, &path, patch));
    assert_only_history_objects(found, &[Harm::BystanderTouched]);
}

#[test]
fn a_late_write_without_its_preconditions_is_found() {
    let path = path_of(&STORY.web());
    for keeps_the_mark in [true, false] {
        let found = findings("approve", |simulation| {
            let log = simulation.world.model.lock().log.clone();
            let first = &log.iter().find(|event| path_of(&event.object) == path).unwrap().object;
            let old = match keeps_the_mark {
                true => json!({"spec": {"template": first["spec"]["template"]}}),
                false => json!({"metadata": {"annotations": {APPLIED: first.annotation(APPLIED)}}}),
            };
            rogue(simulation, Method::PATCH, &path, old);
        });
        assert_only_history_objects(found, &[Harm::WentBack]);
    }
}
