//! Templates that follow the members' real HorizontalPodAutoscalers.

use serde_json::{Value, json};

use super::{aimed, count};
use crate::harness::scene::*;
use crate::harness::*;

const RETAIN: &str = "resourcetemplate.karmada.io/retain-replicas";

/// A Deployment, and an autoscaler that keeps each copy at `least` or more.
fn autoscaled(s: &Scene, name: &str, (replicas, least): (i32, i32), terms: Value) -> [Value; 2] {
    let web = s.deployment(name, replicas);
    let autoscaler = aimed("HorizontalPodAutoscaler", &web, json!({"minReplicas": least, "maxReplicas": 6}));
    let autoscaler = merged(autoscaler, json!({"apiVersion": "autoscaling/v2"}));
    s.propagate(&[&web, &autoscaler], terms);
    [web, autoscaler]
}

#[track_caller]
fn settles(s: &Scene, web: &Value, template: i64, copies: [Option<i64>; 2]) {
    s.replicas_become(web, copies);
    arrives(&s.hub, web, |it| {
        it["spec"]["replicas"] == template && it["status"]["observedGeneration"] == it["metadata"]["generation"]
    });
    s.replicas_become(web, copies);
}

#[test]
fn a_divided_template_takes_the_total_of_its_copies() {
    let s = Scene::with_flags(Backend::Embedded, &["--sync-autoscaled-replicas"]);
    let change = |object: &Value, spec: Value| s.hub.patch(&path_of(object), &json!({"spec": spec}));
    let [web, autoscaler] = autoscaled(&s, "web", (4, 2), weighted([1, 1]));
    let [whole, its_own] = autoscaled(&s, "whole", (2, 2), json!({}));
    let [small, _] = autoscaled(&s, "small", (1, 2), weighted([1, 1]));
    let [pair, _] = autoscaled(&s, "pair", (2, 1), weighted([1, 1]));
    settles(&s, &web, 4, [Some(2), Some(2)]);
    settles(&s, &small, 4, [Some(2), Some(2)]);
    settles(&s, &pair, 2, [Some(1), Some(1)]);

    change(&autoscaler, json!({"minReplicas": 3}));
    change(&its_own, json!({"minReplicas": 3}));
    settles(&s, &web, 6, [Some(3), Some(3)]);
    settles(&s, &whole, 2, [Some(3), Some(3)]);
    for by_hand in [10, 2] {
        change(&web, json!({"replicas": by_hand}));
        change(&whole, json!({"replicas": by_hand}));
        settles(&s, &web, 6, [Some(3), Some(3)]);
        settles(&s, &whole, by_hand, [Some(3), Some(3)]);
    }
    change(&pair, json!({"replicas": 1}));
    arrives(&s.hub, &s.binding(&pair), |it| it["status"]["aggregatedStatus"].as_array().unwrap().len() == 1);
    let generation = |web| s.hub.get(&path_of(web)).unwrap()["metadata"]["generation"].clone();
    let before = generation(&web);
    s.hub.holds("the totals stay", || generation(&web) == before && count(&s.hub, &pair) == 1);

    s.hub.delete(&path_of(&autoscaler));
    arrives(&s.hub, &web, |it| it["metadata"]["labels"][RETAIN].is_null());
    change(&web, json!({"replicas": 2}));
    settles(&s, &web, 2, [Some(1), Some(1)]);
}

#[test]
fn a_template_that_asks_for_it_does_not_shrink_while_a_member_is_silent() {
    let members = Members::lease();
    let s = Scene { members, hub: Hub::start(), ns: unique("shop") };
    s.hub.create(&namespace(&s.ns));
    s.hub.join(&s.members[0]);
    let mut agent = PullAgent::start(&s.hub, "cluster-2", &s.members[1]);
    let [web, _] = autoscaled(&s, "web", (2, 3), weighted([1, 1]));
    settles(&s, &web, 2, [Some(3), Some(3)]);
    s.hub.patch(&path_of(&web), &json!({"metadata": {"annotations": {"flotilla.io/sync-replicas": "true"}}}));
    settles(&s, &web, 6, [Some(3), Some(3)]);

    agent.process.kill();
    s.hub.patch(&path_of(&web), &json!({"spec": {"replicas": 8}}));
    arrives(&s.hub, &s.binding(&web), |it| it["spec"]["clusters"][1]["replicas"] == 4);
    s.hub.holds("it waits for the member", || count(&s.hub, &web) == 8);
    agent.process.restart();
    settles(&s, &web, 6, [Some(3), Some(3)]);
}
