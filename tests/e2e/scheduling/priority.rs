//! `schedulePriority` and preemption, with one member in pull mode, whose nodes only its agent sees.

use serde_json::{Value, json};

use super::{aggregated, deployment, scheduled, shares};
use crate::harness::scene::{Scene, arrives, leaves, merged, namespace};
use crate::harness::{Hub, Members, PullAgent, eventually, path_of, unique};

fn class(name: &str, value: i32, more: Value) -> Value {
    let head = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}});
    merged(merged(head, json!({"value": value})), more)
}

/// One pod, for the first node, which has 16 CPUs.
fn start(s: &Scene, name: &str, cpu: &str, class: &str, clusters: &[&str]) -> Value {
    let field = json!({"key": "metadata.name", "operator": "In", "values": ["node-1"]});
    let terms =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": [field]}]}});
    let pinned = json!({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": terms}}}}});
    let workload = merged(deployment(&s.ns, name, 1, cpu), pinned);
    let placement = merged(aggregated(), json!({"clusterAffinity": {"clusterNames": clusters}}));
    let priority = json!({"priorityClassSource": "KubePriorityClass", "priorityClassName": class});
    s.propagate(&[&workload], json!({"placement": placement, "schedulePriority": priority}));
    workload
}

fn runs(s: &Scene, workload: &Value, member: usize) {
    arrives(&s.members[member], workload, |copy| copy["status"]["readyReplicas"] == 1);
    arrives(&s.hub, workload, |template| template["status"]["readyReplicas"] == 1);
}

#[test]
fn only_what_is_preemptible_makes_way_and_only_as_much_as_lets_the_other_fit() {
    let s = Scene { members: Members::lease_empty(), hub: Hub::start(), ns: unique("shop") };
    s.hub.create(&namespace(&s.ns));
    s.hub.join(&s.members[0]);
    let _agent = PullAgent::start(&s.hub, "cluster-2", &s.members[1]);
    let events = |name: &str| s.kubectl(&["events", "--for", name]).ok();

    let keeper = start(&s, "keeper", "12", "steady", &["cluster-1"]);
    eventually("its class is missed", || events("deploy/keeper").contains("PriorityClass steady"));
    assert_eq!(s.hub.get(&path_of(&s.binding(&keeper))), None);
    s.hub.create(&class("steady", 1, json!({})));
    s.hub.create(&class("batch", 1, json!({"metadata": {"annotations": {"flotilla.io/preemptible": "true"}}})));
    s.hub.create(&class("polite", 50, json!({"preemptionPolicy": "Never"})));
    s.hub.create(&class("urgent", 100, json!({})));
    runs(&s, &keeper, 0);
    assert_eq!(arrives(&s.hub, &s.binding(&keeper), |_| true)["spec"]["schedulePriority"]["priority"], 1);

    let huge = start(&s, "huge", "17", "urgent", &[]);
    eventually("the agent counts its nodes", || {
        scheduled(&s.hub, &s.ns, "huge")?["message"]
            .as_str()?
            .contains("cluster-1, cluster-2: room for 0 more node by node")
            .then_some(())
    });
    let (big, small) = (start(&s, "big", "10", "batch", &[]), start(&s, "small", "5", "batch", &[]));
    runs(&s, &big, 1);
    runs(&s, &small, 1);
    let patient = start(&s, "patient", "10", "polite", &[]);
    eventually("it is decided", || scheduled(&s.hub, &s.ns, "patient"));
    s.hub.patch(&path_of(&huge), &json!({"metadata": {"labels": {"try": "again"}}}));
    s.hub.holds("nothing makes way", || ["big", "small"].map(|name| shares(&s.hub, &s.ns, name)) == ["cluster-2=1"; 2]);
    s.hub.delete(&path_of(&patient));

    let web = start(&s, "web", "10", "urgent", &[]);
    leaves(&s.members[1], &big);
    runs(&s, &web, 1);
    assert_eq!(["keeper", "small"].map(|name| shares(&s.hub, &s.ns, name)), ["cluster-1=1", "cluster-2=1"]);
    let told = events("resourcebinding/big-deployment");
    assert!(told.contains("Preempted in cluster-2: web-deployment needs its room"), "{told}");

    s.hub.delete(&path_of(&keeper));
    runs(&s, &big, 0);

    // With room elsewhere, it moves, and its old copy waits for the new one.
    let api = start(&s, "api", "6", "urgent", &["cluster-2"]);
    leaves(&s.members[1], &small);
    assert_eq!(s.members[0].get(&path_of(&small)).unwrap()["status"]["readyReplicas"], 1);
    runs(&s, &api, 1);
}
