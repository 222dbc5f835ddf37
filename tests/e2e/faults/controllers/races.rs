//! Races that the flows do not have, each held in the order that once went wrong.

use std::time::Duration;

use flotilla_api::key::Collection;
use flotilla_api::well_known::{CLUSTER_NAMESPACE, CLUSTERS, LEASES, NAMESPACES, execution_namespace};
use serde_json::{Value, json};

use super::flows::{Action, MEMBERS, STORY, policy};
use super::history;
use super::model::POOLS;
use super::simulation::Simulation;
use super::sweep::play;
use crate::faults::{choices, report, sized};
use crate::harness::path_of;
use crate::harness::scene::weighted;

fn joined() -> Simulation {
    let mut simulation = Simulation::start(choices(0), false);
    play(&mut simulation, &STORY.flows()[0], None, |_| {});
    simulation
}

#[test]
fn replicas_wait_for_the_member_that_lists_a_new_kind_last() {
    /// As a member with several API servers does on purpose.
    const LAG: u32 = 5;
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}, "scale": scale},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "pools.pools.example.com"},
        "spec": {
            "group": "pools.example.com", "scope": "Namespaced", "versions": [version],
            "names": {"plural": "pools", "kind": "Pool"},
        },
    });
    let metadata = json!({"namespace": STORY.yard, "name": "main"});
    let pool = json!({"apiVersion": POOLS, "kind": "Pool", "metadata": metadata, "spec": {"size": 6}});
    let run = |last| {
        let mut simulation = joined();
        simulation.world.model.lock().discovery_lag = [LAG, 0];
        simulation.world.fuse.set(last);
        simulation.act(&Action::Apply(crd.clone()));
        simulation.wait(Duration::from_millis(1));
        for object in [policy(&crd, json!({})), pool.clone(), policy(&pool, weighted([2, 1]))] {
            simulation.act(&Action::Apply(object));
        }
        // The scheduler waits ten seconds for a member, so the hub must have learnt of the kind before then.
        simulation.wait(Duration::from_secs(9));
        let model = simulation.world.model.lock();
        let size =
            |member| model.copies.get(&(member, path_of(&pool))).map(|copy: &Value| copy["spec"]["size"].clone());
        assert_eq!([0, 1].map(size), [4, 2].map(|size| Some(json!(size))), "with a crash after write {last:?}");
        simulation.world.fuse.writes()
    };
    let writes = run(None);
    let crash_points = (1..writes + 1).step_by(sized(4, 1));
    let crashes = crash_points.len();
    for last in crash_points {
        run(Some(last));
    }
    report("a kind that one member lists late", format!("{writes} writes, {crashes} crashes"));
}

#[test]
fn a_wish_to_preserve_holds_though_the_template_is_deleted_before_the_hub_has_passed_it_on() {
    // The policy, the workload's binding, and that of its dependency.
    for last in 1..=3 {
        let mut simulation = Simulation::start(choices(0), false);
        STORY.flows()[..3].iter().for_each(|flow| drop(play(&mut simulation, flow, None, |_| {})));
        let web = Collection::new("deployments.apps").key(&STORY.shop, "web");
        simulation.world.fuse.set(Some(last));
        simulation.deleted_meanwhile = Some(web.clone());
        simulation.act(&Action::Apply(STORY.web_policy(json!({"preserveResourcesOnDeletion": true}))));
        simulation.settle();
        assert_eq!(simulation.get(&web), None);
        let copies = &simulation.world.model.lock().copies;
        assert_eq!(history::outline(copies), ["conf web=1x4", ""], "write {last}");
        assert!(copies[&(0, path_of(&STORY.web()))].pointer("/metadata/labels/karmada.io~1managed").is_none());
    }
}

#[test]
fn a_heartbeat_that_lands_after_an_unjoin_leaves_no_lease() {
    let mut simulation = joined();
    simulation.act(&Action::Unjoin { member: 0, keeps_workloads: false });
    simulation.settle();
    assert_eq!(simulation.get(&CLUSTERS.key("", MEMBERS[0])), None);
    for (name, holder) in [(MEMBERS[0], MEMBERS[0]), (MEMBERS[1], MEMBERS[1]), ("lock", "someone")] {
        simulation.world.fuse.set(Some(1));
        simulation.act(&Action::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"namespace": CLUSTER_NAMESPACE, "name": name}, "spec": {"holderIdentity": holder},
        })));
        simulation.settle();
        assert_eq!(simulation.get(&LEASES.key(CLUSTER_NAMESPACE, name)).is_some(), name != MEMBERS[0], "{name}");
    }
}

#[test]
fn a_cluster_that_is_deleted_while_its_join_is_cut_short_leaves_no_namespace() {
    for last in 2..=3 {
        let mut simulation = Simulation::start(choices(0), false);
        simulation.world.fuse.set(Some(last));
        simulation.deleted_meanwhile = Some(CLUSTERS.key("", MEMBERS[0]));
        simulation.act(&Action::Join(0));
        simulation.settle();
        assert_eq!((simulation.crashes, simulation.get(&CLUSTERS.key("", MEMBERS[0]))), (1, None));
        assert_eq!(simulation.get(&NAMESPACES.key("", &execution_namespace(MEMBERS[0]))), None, "write {last}");
    }
}
