//! `workloadAffinity`.

use serde_json::json;

use super::{scheduled, shares};
use crate::harness::scene::{Scene, arrives, merged};
use crate::harness::{Backend, eventually, path_of};

#[test]
fn a_group_keeps_apart_or_together_and_a_drain_moves_it_whole() {
    let s = Scene::new(Backend::Embedded);
    let policy = |name: &str, terms| {
        let selector =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": {"matchLabels": {"tier": name}}});
        let in_one = json!([{"spreadByField": "cluster", "maxGroups": 1}]);
        let placement = json!({"workloadAffinity": terms, "spreadConstraints": in_one});
        s.policy(name, &[], json!({"resourceSelectors": [selector], "placement": placement}))
    };
    let by_tier = json!({"groupByLabelKey": "tier"});
    let both = policy("both", json!({"affinity": by_tier, "antiAffinity": by_tier}));
    let refusal = s.hub.kubectl_with_input(&["apply", "-f", "-"], &both.to_string()).err();
    assert!(refusal.contains("must not use the same groupByLabelKey"), "{refusal}");
    s.hub.create(&policy("db", json!({"antiAffinity": by_tier})));
    s.hub.create(&policy("app", json!({"affinity": by_tier})));
    let start = |name: &str, tier: &str| {
        let made = s.hub.create(&merged(s.deployment(name, 1), json!({"metadata": {"labels": {"tier": tier}}})));
        eventually("it is decided", || scheduled(&s.hub, &s.ns, name));
        made
    };
    let place = |name: &str| shares(&s.hub, &s.ns, name);

    let all = ["db-1", "db-2", "db-3"].map(|name| start(name, "db"));
    let (first, second) = (place("db-1"), place("db-2"));
    assert!(!first.is_empty() && !second.is_empty() && first != second && place("db-3").is_empty(), "{first} {second}");
    let why = s.hub.flotilla(&["explain", "deploy/db-3", "-n", &s.ns]).ok();
    assert!(why.contains("has db-1-deployment, which is in the same anti-affinity group"), "{why}");
    s.hub.delete(&path_of(&all[0]));
    eventually("the third takes its place", || place("db-3") == first);
    all[1..].iter().for_each(|db| drop(s.hub.delete(&path_of(db))));

    let apps = ["web", "cache"].map(|name| start(name, "app"));
    let home = place("web");
    assert_eq!(place("cache"), home);
    let (old, new) = if home == "cluster-1=1" { (0, 1) } else { (1, 0) };
    s.hub.flotilla(&["drain", &s.members[old].name]).ok();
    apps.iter().for_each(|app| drop(arrives(&s.members[new], app, |_| true)));
}
