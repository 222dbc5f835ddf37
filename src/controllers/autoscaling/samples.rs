//! Reads a member's pods, and the replies of its three metrics APIs. What cannot be read is missing, never zero.

use std::collections::HashMap;

use flotilla_api::json::Json;
use flotilla_api::karmada::autoscaling::Source;
use flotilla_api::quantity::Quantity;
use flotilla_api::time;
use flotilla_plan::autoscale::{Phase, Pod, Sample};
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::Value;

pub fn pod(pod: &Value, source: &Source, sample: Option<Sample>) -> Pod {
    let phase = match pod.text(&["status", "phase"]) {
        _ if pod.at(&["metadata", "deletionTimestamp"]).is_string() => Phase::Gone,
        "Failed" | "Succeeded" => Phase::Gone,
        "Pending" => Phase::Pending,
        _ => Phase::Running,
    };
    let ready = pod.items(&["status", "conditions"]).iter().find(|condition| condition["type"] == "Ready");
    let since = |ready: &Value| time::parse(ready.text(&["lastTransitionTime"])).unwrap_or_default();
    let readiness = ready.map(|ready| (ready["status"] == "True", since(ready)));
    let started = time::parse(pod.text(&["status", "startTime"]));
    Pod { phase, started, readiness, request: request(&pod["spec"], source), sample }
}

fn request(spec: &Value, source: &Source) -> Option<i64> {
    let path = ["resources", "requests", &source.name];
    let of_pod = millis(spec.at(&path)).filter(|_| source.container.is_empty());
    let sidecars = spec.items(&["initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always");
    of_pod.or_else(|| sum(spec.items(&["containers"]).iter().chain(sidecars), source, &path))
}

/// From a PodMetricsList, by pod.
pub fn usage<'a>(list: &'a Value, source: &Source) -> HashMap<&'a str, Sample> {
    let sample = |item: &'a Value| {
        let value = sum(item.items(&["containers"]).iter(), source, &["usage", &source.name])?;
        let window: SignedDuration = item.text(&["window"]).parse().unwrap_or_default();
        let since = time::parse(item.text(&["timestamp"]))?.checked_sub(window).ok()?;
        Some((item.name(), Sample { value, since }))
    };
    list.items(&["items"]).iter().filter_map(sample).collect()
}

/// From a MetricValueList, by pod.
pub fn custom(list: &Value) -> HashMap<&str, Sample> {
    let items = list.items(&["items"]).iter();
    items
        .filter_map(|item| {
            Some((
                item.text(&["describedObject", "name"]),
                Sample { value: millis(&item["value"])?, ..Sample::default() },
            ))
        })
        .collect()
}

/// All the series in one member's list of custom or external values.
pub fn total(list: &Value) -> Option<i64> {
    add(list.items(&["items"]).iter().map(|item| &item["value"]))
}

/// Over the containers that `source` is about.
fn sum<'a>(containers: impl Iterator<Item = &'a Value>, source: &Source, path: &[&str]) -> Option<i64> {
    let chosen = containers.filter(|it| source.container.is_empty() || it.text(&["name"]) == source.container);
    add(chosen.map(|container| container.at(path)))
}

/// `None` if there are none, or one is not a quantity.
fn add<'a>(amounts: impl Iterator<Item = &'a Value>) -> Option<i64> {
    amounts.map(millis).reduce(|sum, one| Some(sum?.saturating_add(one?)))?
}

fn millis(amount: &Value) -> Option<i64> {
    Quantity::deserialize(amount).ok().map(Quantity::millis)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_the_pods_own_or_that_of_all_its_lasting_containers() {
        let asking = |name, cpu| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
        let mut sidecar = asking("proxy", "50m");
        sidecar["restartPolicy"] = "Always".into();
        let usual = json!({"containers": [asking("main", "1")], "initContainers": [asking("setup", "9"), sidecar]});
        let partial = json!({"containers": [asking("main", "1"), {"name": "logs"}]});
        let own = json!({"resources": {"requests": {"cpu": "2"}}, "containers": [asking("main", "1")]});
        for (spec, container, expected) in [
            (&usual, "", Some(1050)),
            (&usual, "proxy", Some(50)),
            (&usual, "other", None),
            (&partial, "", None),
            (&partial, "main", Some(1000)),
            (&own, "", Some(2000)),
            (&own, "main", Some(1000)),
        ] {
            let source = Source { name: "cpu".into(), container: container.into(), ..Source::default() };
            assert_eq!(request(spec, &source), expected, "{spec} {container}");
        }
    }
}
