//! A definition's life, and what it makes of its objects.

use serde_json::{Value, json};

use super::mock::{Mock, reply};
use super::{as_in_kubernetes, define, version, widget, widgets};
use crate::harness::{
    Api, Backend, Hub, JSON, MERGE, STRATEGIC, collection_of, eventually, on_both_stores, path_of, unique,
};

as_in_kubernetes!(
    objects_are_pruned_defaulted_and_validated,
    kubectl_prints_selects_scales_and_explains_them,
    a_webhook_converts_between_versions,
    a_taken_name_is_handed_on_when_it_is_freed,
    deleting_a_definition_waits_for_its_objects,
);
on_both_stores!(stored_objects_outlive_a_restart_and_follow_a_new_schema);

fn group() -> String {
    format!("{}.example.com", unique("crd"))
}

fn object_of(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

/// The field and the reason of each cause, in order.
fn causes(status: &Value) -> Vec<String> {
    let all = status["details"]["causes"].as_array().into_iter().flatten().filter(|cause| cause["field"] != "<nil>");
    let mut all: Vec<_> = all
        .map(|cause| format!("{} {}", cause["field"].as_str().unwrap(), cause["reason"].as_str().unwrap()))
        .collect();
    all.sort();
    all
}

fn objects_are_pruned_defaulted_and_validated(api: &Api) {
    let (group, integer) = (group(), json!({"type": "integer"}));
    let mut spec = object_of(json!({
        "size": {"type": "integer", "default": 3, "minimum": 1}, "max": integer,
        "color": {"type": "string", "enum": ["red"]},
        "id": {"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "is immutable"}]},
    }));
    spec["x-kubernetes-validations"] = json!([
        {"rule": "self.size <= self.?max.orValue(10)", "fieldPath": ".size", "messageExpression": "has(self.max) ? 'over its max' : 'over ten'"},
    ]);
    define(api, &widgets(&group, json!([version("v1", true, spec)])));
    let new = |spec| widget(&format!("{group}/v1"), "w", spec);
    let path = path_of(&new(json!({})));

    for (spec, expected) in [
        (
            json!({"size": 0, "color": "blue"}),
            &["spec.color FieldValueNotSupported", "spec.size FieldValueInvalid"][..],
        ),
        (json!({"size": "big"}), &["spec.size FieldValueTypeInvalid"]),
        (json!({"max": 2}), &["spec.size FieldValueInvalid"]),
    ] {
        let refusal = api.send("POST", &collection_of(&new(spec.clone())), JSON, new(spec).to_string());
        assert_eq!(
            (refusal.code, causes(&refusal.body)),
            (422, expected.iter().map(|text| text.to_string()).collect())
        );
    }
    let stray = new(json!({"id": "a", "stray": 1, "color": null}));
    assert!(
        api.kubectl_with_input(&["create", "-f", "-"], &stray.to_string())
            .err()
            .contains(r#"unknown field "spec.stray""#)
    );
    assert_eq!(api.create(&stray)["spec"], json!({"id": "a", "size": 3}));

    assert!(api.send("PATCH", &path, MERGE, r#"{"spec": {"id": "b"}}"#).text.contains("is immutable"));
    assert!(api.send("PATCH", &path, MERGE, r#"{"spec": {"size": 11}}"#).text.contains("over ten"));
    assert_eq!(api.send("PATCH", &path, STRATEGIC, "{}").code, 415);
    assert_eq!(api.patch(&path, &json!({"spec": {"size": 4}}))["metadata"]["generation"], 2);
}

fn kubectl_prints_selects_scales_and_explains_them(api: &Api) {
    let group = group();
    let spec =
        object_of(json!({"count": {"type": "integer"}, "color": {"type": "string", "description": "Its paint."}}));
    let mut v1 = version("v1", true, spec);
    v1["subresources"] =
        json!({"status": {}, "scale": {"specReplicasPath": ".spec.count", "statusReplicasPath": ".status.count"}});
    v1["selectableFields"] = json!([{"jsonPath": ".spec.color"}]);
    v1["additionalPrinterColumns"] = json!([
        {"name": "Count", "type": "integer", "jsonPath": ".spec.count"},
        {"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"},
    ]);
    define(api, &widgets(&group, json!([v1])));
    let (kind, new) =
        (format!("widgets.{group}"), |name, color| widget(&format!("{group}/v1"), name, json!({"color": color})));
    let explain = ["explain", "widgets.spec.color", &format!("--api-version={group}/v1")];
    eventually("it is explained", || api.kubectl(&explain).stdout.contains("Its paint."));
    api.apply(&json!({"apiVersion": "v1", "kind": "List", "items": [new("a", "red"), new("b", "blue")]}).to_string());

    let ready = json!({"spec": {"color": "green"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    assert_eq!(api.patch(&format!("{}/status", path_of(&new("a", ""))), &ready)["spec"]["color"], "red");
    api.kubectl(&["scale", &kind, "a", "--replicas=5"]).ok();
    let table = api.kubectl(&["get", &kind, "--field-selector=spec.color=red"]).ok();
    assert_eq!(table.split_whitespace().collect::<Vec<_>>(), ["NAME", "COUNT", "READY", "a", "5", "True"]);
    assert!(api.kubectl(&["get", &kind, "--field-selector=spec.count=5"]).err().contains("not supported"));
}

fn a_webhook_converts_between_versions(api: &Api) {
    let converter = Mock::start(None, |_, review| {
        let wanted = &review["request"]["desiredAPIVersion"];
        let (from, to) = if wanted.as_str()?.ends_with("v2") { ("colour", "color") } else { ("color", "colour") };
        let mut objects = review["request"]["objects"].clone();
        for object in objects.as_array_mut()? {
            (object["apiVersion"], object["spec"]) = (wanted.clone(), json!({to: object["spec"][from]}));
        }
        reply(review, json!({"result": {"status": "Success"}, "convertedObjects": objects}))
    });
    let (group, text) = (group(), json!({"type": "string"}));
    let (mut v1, mut v2) = (
        version("v1", true, object_of(json!({"colour": text}))),
        version("v2", false, object_of(json!({"color": text}))),
    );
    (v1["deprecated"], v2["selectableFields"]) = (json!(true), json!([{"jsonPath": ".spec.color"}]));
    let mut crd = widgets(&group, json!([v1, v2]));
    let webhook = json!({"clientConfig": converter.at("/convert"), "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    define(api, &crd);

    let (old, new) = (
        widget(&format!("{group}/v1"), "a", json!({"colour": "red"})),
        widget(&format!("{group}/v2"), "b", json!({"color": "blue"})),
    );
    api.create(&old);
    let blue = format!("{}?fieldSelector=spec.color%3Dblue", collection_of(&new));
    let mut events = api.watch(&blue);
    assert_eq!(api.create(&new)["spec"], new["spec"]);
    assert_eq!(events.next().unwrap()["object"]["spec"], new["spec"]);
    assert_eq!(api.get(&blue).unwrap()["items"].as_array().unwrap().len(), 1);

    let specs = |like: &Value| -> Value {
        api.get(&collection_of(like)).unwrap()["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| one["spec"].clone())
            .collect()
    };
    assert_eq!(specs(&old), json!([{"colour": "red"}, {"colour": "blue"}]));
    assert_eq!(specs(&new), json!([{"color": "red"}, {"color": "blue"}]));
    assert!(
        api.send("GET", &path_of(&old), JSON, "").headers["warning"].to_str().unwrap().contains("Widget is deprecated")
    );

    drop(converter);
    let failed = api.send("GET", &format!("{}/a", collection_of(&new)), JSON, "");
    assert!(failed.code == 500 && failed.text.contains("conversion webhook"), "{failed:?}");
    assert_eq!(api.get(&path_of(&old)).unwrap()["spec"], old["spec"]);
}

fn a_taken_name_is_handed_on_when_it_is_freed(api: &Api) {
    let group = group();
    let first = widgets(&group, json!([version("v1", true, object_of(json!({})))]));
    define(api, &first);
    let mut second = first.clone();
    (second["metadata"]["name"], second["spec"]["names"]["plural"]) =
        (json!(format!("gadgets.{group}")), json!("gadgets"));
    api.create(&second);
    api.kubectl(&["wait", "--for=condition=NamesAccepted=False", "crd", &format!("gadgets.{group}")]).ok();
    assert_eq!(api.get(&format!("/apis/{group}/v1/gadgets")), None);

    api.delete(&path_of(&first));
    eventually("the second is served", || api.get(&format!("/apis/{group}/v1/gadgets")));
}

fn deleting_a_definition_waits_for_its_objects(api: &Api) {
    let group = group();
    let crd = widgets(&group, json!([version("v1", true, object_of(json!({})))]));
    define(api, &crd);
    let [plain, mut held] = ["plain", "held"].map(|name| widget(&format!("{group}/v1"), name, json!({})));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    api.create(&plain);
    api.create(&held);
    // Kubernetes refuses a watch until a new kind's cache is ready. One with no version also waits for that cache to
    // reach the store's revision, which another kind's write may have moved.
    let mut events = None;
    eventually("a watch shows both", || {
        events = api.try_watch(&format!("{}?resourceVersion=0", collection_of(&plain))).ok();
        events.iter_mut().flatten().take(2).filter(|event| event["type"] == "ADDED").count() == 2
    });
    let events = events.unwrap();

    api.delete(&path_of(&crd));
    eventually("the plain one goes", || api.get(&path_of(&plain)).is_none());
    eventually("nothing new comes", || {
        api.send("POST", &format!("{}?dryRun=All", collection_of(&plain)), JSON, plain.to_string())
            .text
            .contains("terminating")
    });
    assert!(api.get(&path_of(&crd)).is_some());
    api.patch(&path_of(&held), &json!({"metadata": {"finalizers": null}}));
    eventually("the definition goes", || api.get(&path_of(&crd)).is_none());
    assert_eq!(events.filter(|event| event["type"] == "DELETED").take(2).count(), 2);

    eventually("the kind goes", || api.get(&format!("/apis/{group}/v1")).is_none());
    define(api, &crd);
    assert_eq!(api.get(&collection_of(&plain)).unwrap()["items"], json!([]));
}

fn stored_objects_outlive_a_restart_and_follow_a_new_schema(backend: Backend) {
    let (mut hub, integer) = (Hub::start_with(backend, &[]), json!({"type": "integer"}));
    let crd = widgets("example.com", json!([version("v1", true, object_of(json!({"size": integer, "old": integer})))]));
    define(&hub, &crd);
    let stored = hub.create(&widget("example.com/v1", "w", json!({"size": 9, "old": 1})));
    let mut events = hub.watch(&collection_of(&stored));
    assert_eq!(events.next().unwrap()["type"], "ADDED");

    let spec = object_of(json!({"size": {"type": "integer", "maximum": 5}, "new": {"type": "integer", "default": 2}}));
    let (v1, v2) = (version("v1", false, spec.clone()), version("v2", true, spec));
    assert_eq!(hub.send("PATCH", &path_of(&crd), MERGE, json!({"spec": {"versions": [v2]}}).to_string()).code, 422);
    assert_eq!(
        hub.patch(&path_of(&crd), &json!({"spec": {"versions": [v1, v2]}}))["status"]["storedVersions"],
        json!(["v1", "v2"])
    );
    assert_eq!(events.next().unwrap()["object"]["code"], 410, "a watch must not go on with the old schema");

    hub.restart();
    let path = "/apis/example.com/v2/namespaces/default/widgets/w";
    assert_eq!(hub.get(path).unwrap()["spec"], json!({"size": 9, "new": 2}));
    hub.patch(path, &json!({"spec": {"new": 3}}));
    assert_eq!(hub.send("PATCH", path, MERGE, r#"{"spec": {"size": 8}}"#).code, 422);
}
