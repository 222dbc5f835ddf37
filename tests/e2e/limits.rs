//! Input over a limit is refused, and input just within one harms no later list, watch or restart.

use serde_json::{Value, json};

use crate::harness::{APPLY, Backend, Hub, JSON, JSON_PATCH, MERGE, on_both_stores, path_of};

/// A ControllerRevision is the built-in kind that holds any JSON.
const REVISIONS: &str = "/apis/apps/v1/namespaces/default/controllerrevisions";
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn revision(name: &str, data: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "ControllerRevision", "metadata": {"name": name, "namespace": "default"}, "data": data})
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!({"a": inner}))
}

#[test]
fn input_over_a_limit_is_refused_and_changes_nothing() {
    let hub = Hub::start();
    let map = hub
        .create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "default"}}));
    let path = &*path_of(&map);
    let text = |size| "x".repeat(size);
    let operations = |operation: Value, count| Value::from(vec![operation; count]).to_string();
    let aliases: String =
        (1..30).map(|level| format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1)).collect();
    let reserved = json!({"op": "add", "path": "/data", "value": {"a": "b"}});
    let cases = [
        ("a body", "POST", MAPS, JSON, text(4 << 20), 413),
        ("a stored object", "POST", REVISIONS, JSON, revision("a", json!({"a": text(2 << 20)})).to_string(), 413),
        ("data", "PATCH", path, MERGE, json!({"data": {"a": text((1 << 20) + 1)}}).to_string(), 422),
        (
            "annotations",
            "PATCH",
            path,
            MERGE,
            json!({"metadata": {"annotations": {"a": text(256 << 10)}}}).to_string(),
            422,
        ),
        ("operations", "PATCH", path, JSON_PATCH, operations(reserved, 10_001), 413),
        (
            "copies",
            "PATCH",
            path,
            JSON_PATCH,
            operations(json!({"op": "copy", "from": "", "path": "/metadata/x"}), 9_000),
            400,
        ),
        ("an object's depth", "POST", REVISIONS, JSON, revision("a", nested(100)).to_string(), 400),
        ("JSON's depth", "POST", MAPS, JSON, "[".repeat(1 << 20), 400),
        ("YAML's depth", "POST", MAPS, "application/yaml", "[".repeat(1 << 20), 400),
        ("aliases", "PATCH", &format!("{path}?fieldManager=a"), APPLY, format!("l0: &l0 x\n{aliases}"), 400),
        ("a number", "POST", REVISIONS, JSON, revision("a", json!({"a": 7})).to_string().replace('7', "1e999"), 400),
    ];
    for (what, method, path, content_type, body, code) in cases {
        let reply = hub.send(method, path, content_type, body);
        assert_eq!(reply.code, code, "{what}: {:.300}", reply.text);
        assert!(reply.text.len() < 2000, "{what}: the reply repeats the input");
    }
    assert_eq!(hub.get(path), Some(map));
    assert_eq!(hub.get(REVISIONS).unwrap()["items"], json!([]));
}

on_both_stores!(extreme_objects_survive_a_list_a_watch_and_a_restart);

fn extreme_objects_survive_a_list_a_watch_and_a_restart(backend: Backend) {
    let mut hub = Hub::start_with(backend, &[]);
    let watch = hub.watch(REVISIONS);
    let extremes = [
        nested(99),
        json!({"a": "x".repeat(1_500_000)}),
        json!({"": "\0\u{2028}\u{10ffff}\"\\", "metadata": 1, "resourceVersion": [u64::MAX, i64::MIN], "a": f64::MAX}),
    ];
    let stored: Vec<_> =
        extremes.into_iter().zip(["a", "b", "c"]).map(|(data, name)| hub.create(&revision(name, data))).collect();
    assert!(watch.take(3).map(|mut event| event["object"].take()).eq(stored.iter().cloned()));

    // Its record of who owns each key would not fit beside it, so that is left out, as in Kubernetes.
    let data = Value::from_iter((0..30_000).map(|key| (format!("{key:030}"), "")));
    let wide = hub.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "wide", "namespace": "default"}, "data": data}));
    assert!(wide["metadata"]["managedFields"].is_null());

    hub.restart();
    assert!(hub.get(REVISIONS).unwrap()["items"] == json!(stored));
    assert_eq!(hub.kubectl(&["get", "controllerrevisions", "-o", "name"]).ok().lines().count(), 3);
    assert!(hub.get(&path_of(&wide)) == Some(wide));
}
