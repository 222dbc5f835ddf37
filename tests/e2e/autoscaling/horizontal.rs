//! FederatedHPA, over one member in push mode and one in pull mode.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::adapter::Adapter;
use super::{aimed, count};
use crate::harness::scene::*;
use crate::harness::*;

const RESOURCE: &str = "v1beta1.metrics.k8s.io";
const EXTERNAL: &str = "v1beta1.external.metrics.k8s.io";

/// The second member pulls. All three serve the kinds of `definitions` from the start.
fn scene(definitions: &[Value]) -> (Scene, PullAgent) {
    let members = Members::lease();
    let hub = Hub::start_with(Backend::Embedded, &["--horizontal-pod-autoscaler-sync-period=300ms"]);
    let s = Scene { members, hub, ns: unique("shop") };
    let namespace = s.hub.create(&namespace(&s.ns));
    for definition in definitions {
        for api in [&*s.members[0], &*s.members[1], &*s.hub] {
            establish(api, definition);
        }
    }
    s.hub.join(&s.members[0]);
    let agent = PullAgent::start(&s.hub, "cluster-2", &s.members[1]);
    for member in s.members.iter() {
        arrives(member, &namespace, |_| true);
    }
    (s, agent)
}

fn window(seconds: u64) -> Value {
    let quick = json!([{"type": "Pods", "value": 100, "periodSeconds": 1}]);
    json!({"scaleUp": {"policies": quick}, "scaleDown": {"stabilizationWindowSeconds": seconds, "policies": quick}})
}

fn queue() -> Value {
    let metric = json!({"name": "queue", "selector": {"matchLabels": {"topic": "orders"}}});
    json!({"type": "External", "external": {"metric": metric, "target": {"type": "AverageValue", "averageValue": 10}}})
}

#[track_caller]
fn says(s: &Scene, autoscaler: &Value, kind: &str, reason: &str) -> Value {
    arrives(&s.hub, autoscaler, |it| condition(it, kind)["reason"] == reason)
}

#[test]
fn cpu_scales_a_divided_workload_but_never_down_for_silence_or_a_restart() {
    let (mut s, mut agent) = scene(&[]);
    let adapters = [0, 1].map(|n| Adapter::start(&s.members[n], &s.ns, &[RESOURCE]));
    let load = |each: i64| adapters.iter().for_each(|adapter| adapter.set("cpu", each));
    let mut web = s.deployment("web", 1);
    web["spec"]["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "100m"}});
    s.propagate(&[&web], weighted([1, 1]));
    let spec = json!({"minReplicas": 4, "maxReplicas": 10, "behavior": window(0)});
    let autoscaler = s.hub.create(&aimed("FederatedHPA", &web, spec));
    s.replicas_become(&web, [Some(2), Some(2)]);
    says(&s, &autoscaler, "ScalingActive", "FailedGetResourceMetric");

    load(240);
    s.replicas_become(&web, [Some(3), Some(3)]);
    let steady = arrives(&s.hub, &autoscaler, |it| {
        it["status"]["currentMetrics"][0]["resource"]["current"]["averageUtilization"] == 80
            && it["status"]["currentReplicas"] == 6
            && condition(it, "MetricsComplete")["status"] == "True"
    });
    load(246);
    lasts("a metric that wavers is not written", || s.hub.get(&path_of(&autoscaler)).as_ref() == Some(&steady));

    adapters[1].forget("cpu");
    adapters[0].set("cpu", 0);
    says(&s, &autoscaler, "AbleToScale", "MetricsIncomplete");
    agent.process.kill();
    let gap = |it: &Value| condition(it, "MetricsComplete")["message"].to_string();
    arrives(&s.hub, &autoscaler, |it| gap(it).contains("cannot reach cluster cluster-2"));
    assert_eq!(count(&s.hub, &web), 6);
    adapters[0].set("cpu", 9000);
    says(&s, &autoscaler, "ScalingLimited", "TooManyReplicas");
    load(9000);
    agent.process.restart();
    s.replicas_become(&web, [Some(5), Some(5)]);

    s.hub.patch(&path_of(&autoscaler), &json!({"spec": {"behavior": window(4)}}));
    arrives(&s.hub, &autoscaler, |it| it["status"]["observedGeneration"] == 2 && gap(it).contains("every member"));
    s.hub.process.kill();
    load(0);
    let idle_since = Instant::now();
    s.hub.restart();
    eventually("it scales down", || count(&s.hub, &web) < 10);
    assert!(idle_since.elapsed() >= Duration::from_secs(4), "{:?}", idle_since.elapsed());
    s.replicas_become(&web, [Some(2), Some(2)]);
    let events = s.kubectl(&["get", "events", "--field-selector=involvedObject.kind=FederatedHPA"]).ok();
    assert!(events.contains("Deployment web goes from 1 to 4 replicas, by its bounds"), "{events}");
}

#[test]
fn custom_and_external_metrics_scale_copies_and_custom_kinds() {
    let group = format!("{}.example.com", unique("g"));
    let mut things = definition(&group, json!({"type": "object", "properties": {"size": {"type": "integer"}}}));
    things["spec"]["versions"][0]["subresources"] = json!({"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".status.selector"}});
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    things["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
    things["spec"]["versions"][0]["subresources"]["status"] = json!({});
    let (s, _agent) = scene(&[things]);
    let first = Adapter::start(&s.members[0], &s.ns, &["v1beta2.custom.metrics.k8s.io", EXTERNAL]);
    let second = Adapter::start(&s.members[1], &s.ns, &["v1beta1.custom.metrics.k8s.io", EXTERNAL]);
    let set = |metric, each: i64| [&first, &second].map(|adapter| adapter.set(metric, each * 1000));
    for (metric, each) in [("queue", 40), ("sessions", 0), ("hits", 0)] {
        set(metric, each);
    }
    let target = json!({"type": "AverageValue", "averageValue": "10"});
    let front = json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "front"});
    let metrics = json!([
        queue(),
        {"type": "Pods", "pods": {"metric": {"name": "sessions"}, "target": target}},
        {"type": "Object", "object": {"metric": {"name": "hits"}, "describedObject": front, "target": target}},
    ]);
    let web = s.deployment("web", 1);
    s.propagate(&[&web], json!({}));
    let spec = json!({"maxReplicas": 11, "metrics": metrics, "behavior": window(0)});
    let autoscaler = s.hub.create(&aimed("FederatedHPA", &web, spec.clone()));
    let rests_at = |each: i64| {
        s.replicas_become(&web, [Some(each), Some(each)]);
        arrives(&s.hub, &autoscaler, |it| {
            it["status"]["currentReplicas"] == each * 2
                && it["status"]["desiredReplicas"] == each * 2
                && condition(it, "MetricsComplete")["status"] == "True"
        });
    };
    // Both members see the same 40 messages, which are work for 4 pods.
    rests_at(2);
    set("sessions", 30);
    rests_at(3);
    set("hits", 1000);
    rests_at(5);
    for metric in ["queue", "sessions", "hits"] {
        set(metric, 0);
    }
    rests_at(1);

    let pool = s.object(&format!("{group}/v1"), "Thing", "pool", json!({"spec": {"size": 2}}));
    let sizes_become =
        |each: i64| s.members.iter().for_each(|it| drop(arrives(it, &pool, |it| it["spec"]["size"] == each)));
    s.propagate(&[&pool], weighted([1, 1]));
    let own = s.hub.create(&aimed("FederatedHPA", &pool, merged(spec.clone(), json!({"metrics": [queue()]}))));
    set("queue", 40);
    sizes_become(2);
    s.hub.patch(&path_of(&own), &json!({"metadata": {"annotations": {"flotilla.io/combine-metrics": "queue=Sum"}}}));
    sizes_become(4);
    // Without its adapter a member's part of a sum is unknown, while a shared number is still whole.
    drop(second);
    says(&s, &own, "AbleToScale", "MetricsIncomplete");
    sizes_become(4);
    s.hub.patch(&path_of(&own), &json!({"metadata": {"annotations": null}}));
    sizes_become(2);

    s.hub.create(&merged(aimed("FederatedHPA", &web, spec), json!({"metadata": {"name": "rival"}})));
    says(&s, &autoscaler, "ScalingActive", "AmbiguousSelector");

    // No operator runs the kind, so its copy in the first member claims the Deployment's pod there.
    s.hub.patch(&path_of(&own), &json!({"spec": {"metrics": [metrics[1]]}}));
    arrives(&s.hub, &own, |it| it["status"].to_string().contains("its scale has no selector"));
    s.members[0].patch(&format!("{}/status", path_of(&pool)), &json!({"status": {"selector": "app=web"}}));
    first.set("sessions", 80_000);
    sizes_become(4);
}
