//! Requests that chance would not think of: options, preconditions, subresources, selectors and changes of type.

use flotilla_api::json::Json;
use serde_json::Value;

use super::pair::Pair;
use crate::harness::{APPLY, Api, JSON, JSON_PATCH, MERGE, STRATEGIC};

#[test]
fn scripted_requests_are_answered_alike() {
    let pair = Pair::start("scripted");
    let script = include_str!("script.txt").replace("$NS", pair.namespace);
    let mut collection = "";
    for line in script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let mut words = line.splitn(3, ' ');
        let (verb, path, body) = (words.next().unwrap(), words.next().unwrap(), words.next().unwrap_or("null"));
        let (method, content_type) = match verb {
            "IN" => {
                collection = path;
                continue;
            }
            "MERGE" => ("PATCH", MERGE),
            "STRATEGIC" => ("PATCH", STRATEGIC),
            "OPERATIONS" => ("PATCH", JSON_PATCH),
            "APPLY" => ("PATCH", APPLY),
            method => (method, JSON),
        };
        let body: Value = serde_saphyr::from_str(body).unwrap();
        pair.send(method, &[collection, path.trim_start_matches('.')].concat(), content_type, &body);
    }
    pair.finish();
}

#[test]
fn pages_and_watches_show_the_same_history() {
    let pair = Pair::start("history");
    let maps = "/api/v1/namespaces/history/configmaps";
    let histories = pair.servers.each_ref().map(|server| {
        let write = |name: &str, label: &str| {
            let map = format!(
                "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, labels: {{shown: '{label}'}}}}}}"
            );
            server.send("PATCH", &format!("{maps}/{name}?fieldManager=test"), APPLY, map).ok();
        };
        ["a", "b", "c"].into_iter().for_each(|name| write(name, "yes"));
        let first = server.get(&format!("{maps}?limit=2")).unwrap();
        let (since, token) = (first.text(&["metadata", "resourceVersion"]), first.text(&["metadata", "continue"]));
        for (name, label) in [("d", "yes"), ("a", "no"), ("a", "no"), ("a", "yes")] {
            write(name, label);
        }
        server.delete(&format!("{maps}/c"));

        let names = |query: String| {
            let list = server.get(&format!("{maps}?{query}")).unwrap();
            list.items(&["items"]).iter().map(Value::name).collect::<String>()
        };
        [
            names(format!("limit=2&continue={token}")),
            names(format!("resourceVersion={since}&resourceVersionMatch=Exact")),
            names(String::new()),
            events(server, &format!("{maps}?labelSelector=shown%3Dyes&resourceVersion={since}"), 4),
        ]
    });
    assert_eq!(histories[0], histories[1]);
    assert_eq!(histories[0], ["c", "abc", "abd", "ADDED d, DELETED a, ADDED a, DELETED c"]);

    // Only the hub is asked: whether kube-apiserver streams a list depends on the version of its etcd.
    let streamed = format!("{maps}?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true");
    assert_eq!(events(&pair.servers[0], &streamed, 4), "ADDED a, ADDED b, ADDED d, BOOKMARK true");
}

fn events(server: &Api, path: &str, count: usize) -> String {
    let brief = |event: Value| {
        let object = &event["object"];
        format!("{} {}", event.text(&["type"]), object.annotation("k8s.io/initial-events-end").unwrap_or(object.name()))
    };
    server.watch(path).take(count).map(brief).collect::<Vec<_>>().join(", ")
}
