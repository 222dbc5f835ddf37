//! One label that would empty a cluster.

use super::*;
use crate::harness::scene::{CLUSTERS, condition, leaves};
use crate::harness::{Backend, JSON};

#[test]
fn the_brake_holds_a_sweeping_edit_across_a_restart_until_it_is_undone_or_approved() {
    let mut s = Scene::with_flags(Backend::Embedded, &["--removal-brake-minimum=2"]);
    let label = |s: &Scene, cluster: &str, tier: &str| {
        s.hub.patch(&format!("{CLUSTERS}/{cluster}"), &json!({"metadata": {"labels": {"tier": tier}}}));
    };
    let hold_becomes = |s: &Scene, reason: Value| {
        let cluster = format!("{CLUSTERS}/cluster-1");
        eventually("the condition is as expected", || {
            condition(&s.hub.get(&cluster).unwrap(), "RemovalsHeld")["reason"] == reason
        });
    };
    ["cluster-1", "cluster-2"].iter().for_each(|cluster| label(&s, cluster, "prod"));
    let apps = ["a", "b", "c"].map(|name| s.deployment(name, 1));
    let prod = json!({"clusterAffinity": {"labelSelector": {"matchLabels": {"tier": "prod"}}}});
    s.propagate(&apps.each_ref(), json!({"placement": prod}));
    apps.iter().for_each(|app| runs(&s, app, 2));
    let held = ["Held cluster-1 Deployment/a", "Held cluster-1 Deployment/b", "Held cluster-1 Deployment/c"];

    label(&s, "cluster-1", "prd");
    removals_become(&s, &held);
    hold_becomes(&s, "Brake".into());
    assert!(s.hub.send("GET", "/metrics", JSON, "").text.contains(r#"flotilla_kept_copies{state="Held"} 3"#));
    eventually("an event says so", || s.hub.kubectl(&["get", "events"]).ok().contains("RemovalsHeld"));
    label(&s, "cluster-1", "prod");
    removals_become(&s, &[]);
    hold_becomes(&s, Value::Null);

    label(&s, "cluster-1", "prd");
    removals_become(&s, &held);
    hold_becomes(&s, "Brake".into());
    s.hub.restart();
    assert!(run(&s, "approve").err().contains("give --yes"));
    s.hub.holds("they run on", || apps.iter().all(|app| lives(&s.members[0], app)));
    assert!(run(&s, "approve cluster-1 --yes").ok().contains("/c "));
    apps.iter().for_each(|app| leaves(&s.members[0], app));
    hold_becomes(&s, Value::Null);
}
