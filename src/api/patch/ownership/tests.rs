//! Ownership over a few writes to one Pod. The differential test compares many more with a real server.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::resource::Catalog;

struct Pod {
    resource: Arc<Resource>,
    live: Option<Value>,
}

impl Pod {
    fn new() -> Self {
        Self { resource: Catalog::built_in().by_kind("v1", "Pod").unwrap().clone(), live: None }
    }

    fn apply(&mut self, manager: &str, spec: Value, force: bool) -> Result<&Value, ApiError> {
        let config = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec});
        let mut merged =
            apply(&self.resource, self.live.as_ref(), &config, Writer { manager, subresource: "" }, force)?;
        schema::normalize(self.resource.schema(), &mut merged)?;
        if let Some(live) = &self.live {
            keep_times_if_unchanged(live, &mut merged);
        }
        Ok(self.live.insert(merged))
    }

    fn update(&mut self, manager: &str, path: &[&str], value: impl Into<Value>) {
        let mut new = self.live.clone().unwrap_or(json!({"apiVersion": "v1", "kind": "Pod"}));
        new.set(path, value);
        record_update(&self.resource, self.live.as_ref(), &mut new, Writer { manager, subresource: "" });
        self.live = Some(new);
    }

    fn managers(&self) -> Vec<&str> {
        self.live.iter().flat_map(|live| live.items(MANAGED_FIELDS)).map(|entry| entry.text(&["manager"])).collect()
    }
}

#[test]
fn changing_anothers_field_conflicts_until_it_is_forced() {
    let mut pod = Pod::new();
    let image = |image| json!({"containers": [{"name": "web", "image": image}]});
    pod.apply("one", image("a"), false).unwrap();
    assert_eq!(
        pod.apply("two", image("b"), false).unwrap_err().message,
        r#"Apply failed with 1 conflict: conflict with "one": .spec.containers[name="web"].image"#
    );
    assert_eq!(pod.apply("two", image("b"), true).unwrap()["spec"]["containers"][0]["image"], "b");
    assert!(pod.apply("two", image("c"), false).is_ok());
}

#[test]
fn a_field_goes_when_its_last_owner_stops_sending_it() {
    let mut pod = Pod::new();
    for manager in ["one", "two"] {
        pod.apply(manager, json!({"hostname": "a"}), false).unwrap();
    }
    assert_eq!(pod.apply("one", json!({}), false).unwrap()["spec"]["hostname"], "a");
    assert_eq!(pod.apply("two", json!({}), false).unwrap()["spec"]["hostname"], Value::Null);
}

#[test]
fn kubectl_inherits_only_what_it_last_applied_client_side() {
    let mut pod = Pod::new();
    let last = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"hostname": "a", "subdomain": "a"}});
    pod.update("kubectl-client-side-apply", &["spec"], last["spec"].clone());
    pod.update("kubectl-client-side-apply", LAST_APPLIED, last.to_string());
    pod.update("operator", &["spec", "subdomain"], "edited");
    assert!(pod.apply("kubectl", json!({"subdomain": "b"}), false).is_err());
    assert!(pod.apply("helm", json!({"hostname": "b"}), false).is_err());
    assert!(pod.apply("kubectl", json!({"hostname": "b"}), false).unwrap().text(LAST_APPLIED).contains(r#""b""#));
}

#[test]
fn the_oldest_updaters_are_folded_into_one() {
    let mut pod = Pod::new();
    for name in ('a'..='m').map(String::from) {
        pod.update(&name, &["metadata", "labels", &name], "1");
    }
    let mut managers = pod.managers();
    managers.sort_unstable();
    assert_eq!(managers, ["ancient-changes", "e", "f", "g", "h", "i", "j", "k", "l", "m"]);
}

#[test]
fn cleared_ownership_returns_with_the_next_apply() {
    let mut pod = Pod::new();
    pod.update("one", &["spec", "hostname"], "a");
    pod.update("one", MANAGED_FIELDS, json!([{}]));
    pod.update("one", &["spec", "subdomain"], "a");
    assert!(pod.managers().is_empty());
    pod.apply("two", json!({"nodeName": "a"}), false).unwrap();
    assert_eq!(pod.managers(), ["two", "before-first-apply"]);
}

#[test]
fn applying_a_zero_value_again_keeps_the_time() {
    let mut pod = Pod::new();
    pod.apply("one", json!({"hostNetwork": false}), false).unwrap();
    pod.live.as_mut().unwrap().items_mut(MANAGED_FIELDS)[0].set(&["time"], "2020-01-01T00:00:00Z");
    let before = pod.live.clone().unwrap();
    assert_eq!(*pod.apply("one", json!({"hostNetwork": false}), false).unwrap(), before);
}

#[test]
fn a_configuration_that_cannot_be_merged_is_refused() {
    for spec in [
        json!({"containers": [{"name": "a"}, {"name": "a"}]}),
        json!({"containers": [{"name": "a", "env": [{"name": "A"}, {"name": "A"}]}]}),
        json!({"hostnam": "a"}),
        json!({"hostname": 1}),
    ] {
        assert_eq!(Pod::new().apply("one", spec.clone(), false).unwrap_err().code, 400, "{spec}");
    }
}
