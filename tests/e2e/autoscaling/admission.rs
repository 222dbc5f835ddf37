//! What the API makes of the two kinds, and who may write them.

use serde_json::{Value, json};

use super::{aimed, deployment};
use crate::harness::scene::*;
use crate::harness::*;

fn post(api: &Api, object: &Value) -> Reply {
    api.send("POST", &collection_of(object), JSON, object.to_string())
}

#[test]
fn they_are_defaulted_validated_and_printed_and_stay_on_the_hub() {
    let (hub, web) = (Hub::start(), deployment("web"));
    let federated = |spec| aimed("FederatedHPA", &web, merged(json!({"maxReplicas": 5}), spec));
    let rule = json!({"name": "r", "schedule": "0 9 * * *", "targetReplicas": 1});
    let timetable = |change| aimed("CronFederatedHPA", &web, json!({"rules": [merged(rule.clone(), change)]}));
    let external = |name, target| json!({"metrics": [{"type": "External", "external": {"metric": {"name": name}, "target": target}}]});
    let summed = json!({"metadata": {"annotations": {"flotilla.io/combine-metrics": "absent=Sum"}}});
    for (object, field) in [
        (federated(json!({"minReplicas": 6})), "spec.maxReplicas"),
        (federated(json!({"minReplicas": 0})), "spec.minReplicas"),
        (federated(json!({"behavior": {"scaleUp": {"tolerance": "-1"}}})), "scaleUp.tolerance"),
        (federated(external("../other/queue", json!({"type": "Value", "value": 1}))), "external.metric.name"),
        (federated(external("queue", json!({"type": "Value"}))), "target.averageValue"),
        (merged(federated(json!({})), summed), "combine-metrics"),
        (timetable(json!({"schedule": "often"})), "rules[0].schedule"),
        (timetable(json!({"schedule": "0 0 30 2 *"})), "rules[0].schedule"),
        (timetable(json!({"timeZone": "Mars/Olympus"})), "rules[0].timeZone"),
        (timetable(json!({"targetReplicas": null})), "rules[0].targetReplicas"),
        (timetable(json!({"targetMinReplicas": 1})), "rules[0].targetMinReplicas"),
    ] {
        let reply = post(&hub, &object);
        assert!(reply.code == 403 && reply.text.contains(field), "{field}: {}", reply.text);
    }

    let everything = json!({"resourceSelectors": [{"apiVersion": "autoscaling.karmada.io/v1alpha1", "kind": "FederatedHPA"}], "placement": {}});
    let metadata = json!({"name": "all", "namespace": "default"});
    hub.create(&json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": metadata, "spec": everything}));
    // As Go's client writes one.
    let mut sent = federated(json!({"behavior": {"scaleDown": {"stabilizationWindowSeconds": 10}}}));
    sent["status"] = json!({"desiredReplicas": 0, "currentMetrics": null});
    let spec = hub.create(&sent)["spec"].take();
    assert_eq!(spec["metrics"][0]["resource"]["target"]["averageUtilization"], 80);
    assert_eq!(spec["behavior"]["scaleUp"]["policies"][0], json!({"type": "Pods", "value": 4, "periodSeconds": 15}));
    let stored = hub.create(&timetable(json!({})));
    assert_eq!(
        stored["spec"]["rules"][0],
        merged(rule.clone(), json!({"suspend": false, "successfulHistoryLimit": 3, "failedHistoryLimit": 3}))
    );
    arrives(&hub, &sent, |it| condition(it, "AbleToScale")["reason"] == "FailedGetScale");
    let table = hub.kubectl(&["get", "fhpa,cronfhpa"]).ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        table.contains("REFERENCE-NAME MINPODS MAXPODS REPLICAS AGE") && table.contains("Deployment web 1 5"),
        "{table}"
    );
    assert!(hub.kubectl(&["explain", "fhpa.spec.behavior.scaleUp"]).ok().contains("tolerance"));
    hub.holds("neither is bound", || hub.kubectl(&["get", "resourcebindings", "-o=name"]).ok().is_empty());
}

#[test]
fn an_editor_scales_through_them_only_what_they_could_scale_themselves() {
    let hub = Hub::start();
    let mut things = definition("example.com", json!({"type": "object"}));
    things["spec"]["versions"][0]["subresources"] =
        json!({"scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}});
    establish(&hub, &things);
    hub.kubectl(&["create", "rolebinding", "ann", "--clusterrole=edit", "--user=ann"]).ok();
    let ann = hub.with_header("impersonate-user", "ann");
    let bounds = json!({"maxReplicas": 5});
    let rules = json!({"rules": [{"name": "r", "schedule": "* * * * * *", "targetMaxReplicas": 50}]});
    let own = aimed("FederatedHPA", &deployment("web"), bounds.clone());
    eventually("an editor may scale a Deployment", || post(&ann, &own).code == 201);
    ann.create(&aimed("CronFederatedHPA", &own, rules.clone()));
    arrives(&hub, &own, |it| it["spec"]["maxReplicas"] == 50);
    assert_eq!(post(&ann, &merged(own, json!({"metadata": {"namespace": "kube-system"}}))).code, 403);

    let pool =
        json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "pool", "namespace": "default"}});
    let theirs = aimed("FederatedHPA", &pool, bounds);
    let refused = |reply: Reply| assert!(reply.text.contains("cannot scale Thing pool"), "{}", reply.text);
    refused(post(&ann, &theirs));
    let direct = json!({"rules": [{"name": "r", "schedule": "@daily", "targetReplicas": 0}]});
    refused(post(&ann, &aimed("CronFederatedHPA", &pool, direct)));

    // It names a FederatedHPA that is made only later.
    let early = ann.create(&aimed("CronFederatedHPA", &theirs, rules));
    hub.create(&theirs);
    arrives(&hub, &early, |it| it["status"].to_string().contains("its author could not scale Thing pool"));
    assert_eq!(hub.get(&path_of(&theirs)).unwrap()["spec"]["maxReplicas"], 5);
    refused(ann.send("PATCH", &path_of(&theirs), MERGE, json!({"spec": {"maxReplicas": 9}}).to_string()));
    let unconfined = json!({"metadata": {"annotations": {"flotilla.io/scalable": null}}});
    assert!(ann.patch(&path_of(&early), &unconfined)["metadata"]["annotations"]["flotilla.io/scalable"].is_string());
    hub.patch(&path_of(&early), &unconfined);
    arrives(&hub, &theirs, |it| it["spec"]["maxReplicas"] == 50);
}
