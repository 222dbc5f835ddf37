//! Workloads, namespaces, watches, connections and members come and go, under new names each time.

use std::time::Duration;

use rand::RngExt;
use serde_json::json;

use super::checks::{MIB, Usage, stays_flat};
use super::clients;
use super::wire::Target;
use crate::faults::{choices, report, sized};
use crate::harness::scene::{Scene, arrives, leaves, namespace};
use crate::harness::{Hub, Members, block_on, collection_of, path_of, unique};

const WORKLOADS: usize = 8;
/// The memory is for the histories of changes, which fill up to their limits.
pub const ALLOWED: Usage = Usage { bytes: 24 * MIB, tasks: 2, descriptors: 2 };

#[test]
fn churn_leaves_memory_tasks_and_descriptors_flat() {
    let scene = Scene { members: Members::lease(), hub: Hub::start(), ns: unique("soak") };
    scene.hub.create(&namespace(&scene.ns));
    let (target, rounds, mut choices) = (Target::of(&scene.hub), sized(6, 36), choices(0));
    let round = |number| churn(&scene, &target, number, choices.random_range(0..2));
    let [warm, last] = stays_flat(&target, rounds, ALLOWED, Duration::from_secs(30), round).unwrap();
    report("soak", format!("{rounds} rounds; {warm} after a third of them, and {last} after all"));
}

fn churn(scene: &Scene, target: &Target, round: u64, member: usize) {
    let (hub, member) = (&scene.hub, &scene.members[member]);
    hub.join(member);
    let workloads = Vec::from_iter((0..WORKLOADS).map(|index| scene.deployment(&format!("web-{round}-{index}"), 0)));
    let watches = Vec::from_iter(workloads.iter().map(|workload| {
        let name = workload["metadata"]["name"].as_str().unwrap();
        let path = format!("{}?watch=true&fieldSelector=metadata.name%3D{name}", collection_of(workload));
        block_on(target.begin("GET", &path, "")).unwrap()
    }));
    let connections =
        block_on(async { (clients::stall(target, [10, 50, 10]).await, clients::open_halfway(target, 30).await) });

    let policy = scene.propagate(&Vec::from_iter(&workloads), json!({}));
    for workload in &workloads {
        arrives(member, workload, |_| true);
        hub.patch(&path_of(workload), &json!({"spec": {"minReadySeconds": 1}}));
    }
    // The others are left for `unjoin` to remove.
    let (first, others) = workloads.split_at(WORKLOADS / 2);
    for workload in first {
        arrives(member, workload, |copy| copy["spec"]["minReadySeconds"] == 1);
        hub.delete(&path_of(workload));
    }
    first.iter().for_each(|workload| leaves(member, workload));
    hub.flotilla(&["unjoin", &member.name, "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]).ok();

    // While no member is joined, since a member would keep it.
    let brief = hub.create(&namespace(&format!("{}-{round}", scene.ns)));
    others.iter().chain([&policy, &brief]).for_each(|object| drop(hub.delete(&path_of(object))));
    others.iter().for_each(|workload| leaves(hub, &scene.binding(workload)));
    leaves(hub, &brief);
    drop((watches, connections));
}
