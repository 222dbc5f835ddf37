//! Columns of what a cluster reports: its pods, nodes and events.

use std::collections::BTreeSet;

use serde_json::Value;

use super::cell::{
    AGE, Column, NAME, NONE, UNKNOWN, age, column, condition, is_deleting, join, number, or, plain, text_or, wide,
};
use crate::json::Json;

pub(super) const POD: &[Column] = &[
    NAME,
    column("Ready", ready_containers),
    column("Status", |it| pod_state(it).into()),
    column("Restarts", restarts),
    AGE,
    wide("IP", |it| or(&it["status"]["podIP"], NONE)),
    wide("Node", |it| or(&it["spec"]["nodeName"], NONE)),
    wide("Nominated Node", |it| or(&it["status"]["nominatedNodeName"], NONE)),
    wide("Readiness Gates", |it| {
        let gates = it.items(&["spec", "readinessGates"]);
        let open = gates.iter().filter(|gate| condition(it, gate.text(&["conditionType"]))["status"] == "True");
        if gates.is_empty() { NONE.into() } else { format!("{}/{}", open.count(), gates.len()).into() }
    }),
];

pub(super) const NODE: &[Column] = &[
    NAME,
    column("Status", |it| {
        let state = match condition(it, "Ready").text(&["status"]) {
            "" => "Unknown",
            "True" => "Ready",
            _ => "NotReady",
        };
        [state, if it["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" }].concat().into()
    }),
    column("Roles", node_roles),
    AGE,
    column("Version", |it| or(&it["status"]["nodeInfo"]["kubeletVersion"], "")),
    wide("Internal-IP", |it| node_address(it, "InternalIP")),
    wide("External-IP", |it| node_address(it, "ExternalIP")),
    wide("OS-Image", |it| or(&it["status"]["nodeInfo"]["osImage"], UNKNOWN)),
    wide("Kernel-Version", |it| or(&it["status"]["nodeInfo"]["kernelVersion"], UNKNOWN)),
    wide("Container-Runtime", |it| or(&it["status"]["nodeInfo"]["containerRuntimeVersion"], UNKNOWN)),
];

pub(super) const EVENT: &[Column] = &[
    column("Last Seen", |it| {
        age(first_set([
            &it["series"]["lastObservedTime"],
            &it["lastTimestamp"],
            &it["firstTimestamp"],
            &it["eventTime"],
        ]))
        .into()
    }),
    column("Type", |it| or(&it["type"], "")),
    column("Reason", |it| or(&it["reason"], "")),
    column("Object", |it| {
        let object = &it["involvedObject"];
        join([object.text(&["kind"]).to_lowercase()].into_iter().chain(object.get("name").map(plain)), "/").into()
    }),
    wide("Subobject", |it| or(&it["involvedObject"]["fieldPath"], "")),
    wide("Source", |it| {
        let component = first_set([&it["source"]["component"], &it["reportingComponent"]]);
        match first_set([&it["source"]["host"], &it["reportingInstance"]]) {
            Value::Null => plain(component).into(),
            instance => format!("{}, {}", plain(component), plain(instance)).into(),
        }
    }),
    column("Message", |it| it.text(&["message"]).trim().into()),
    wide("First Seen", |it| age(first_set([&it["firstTimestamp"], &it["eventTime"]])).into()),
    wide("Count", |it| first_set([&it["series"]["count"], &it["count"]]).as_i64().unwrap_or(1).into()),
    Column { wide: true, ..NAME },
];

fn first_set<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a Value {
    values.into_iter().find(|value| !value.is_null() && *value != "").unwrap_or(&Value::Null)
}

/// The statuses of the containers that run for the pod's whole life.
fn lasting_containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = pod.items(&["status", "initContainerStatuses"]).iter().filter(|status| is_sidecar(pod, status));
    sidecars.chain(pod.items(&["status", "containerStatuses"]))
}

fn is_sidecar(pod: &Value, status: &Value) -> bool {
    pod.items(&["spec", "initContainers"])
        .iter()
        .any(|it| it["name"] == status["name"] && it["restartPolicy"] == "Always")
}

fn is_serving(status: &Value) -> bool {
    status["ready"] == true && status["state"]["running"].is_object()
}

fn ready_containers(pod: &Value) -> Value {
    let sidecars = pod.items(&["spec", "initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always").count();
    let ready = lasting_containers(pod).filter(|status| is_serving(status)).count();
    format!("{ready}/{}", sidecars + pod.items(&["spec", "containers"]).len()).into()
}

fn restarts(pod: &Value) -> Value {
    let statuses: Vec<_> = match initializing(pod) {
        Some(_) => pod.items(&["status", "initContainerStatuses"]).iter().collect(),
        None => lasting_containers(pod).collect(),
    };
    let count: i64 = statuses.iter().map(|status| number(&status["restartCount"])).sum();
    let last = statuses.iter().filter_map(|status| status["lastState"]["terminated"]["finishedAt"].as_str()).max();
    last.filter(|_| count > 0).map_or(count.to_string(), |last| format!("{count} ({} ago)", age(&last.into()))).into()
}

fn pod_state(pod: &Value) -> String {
    let status = &pod["status"];
    if is_deleting(pod) && status["phase"] != "Succeeded" && status["phase"] != "Failed" {
        return if status["reason"] == "NodeLost" { "Unknown" } else { "Terminating" }.into();
    }
    let containers = status.items(&["containerStatuses"]);
    let state = initializing(pod).or_else(|| containers.iter().find_map(trouble));
    match state.as_deref() {
        Some("Completed") if containers.iter().any(is_serving) => {
            if condition(pod, "Ready")["status"] == "True" { "Running" } else { "NotReady" }.into()
        }
        Some(state) => state.into(),
        None if condition(pod, "PodScheduled")["reason"] == "SchedulingGated" => "SchedulingGated".into(),
        None => plain(first_set([&status["reason"], &status["phase"]])),
    }
}

/// How far the init containers are, unless they are done.
fn initializing(pod: &Value) -> Option<String> {
    let is_done =
        |it: &Value| it["state"]["terminated"]["exitCode"] == 0 || (it["started"] == true && is_sidecar(pod, it));
    let (at, status) =
        pod.items(&["status", "initContainerStatuses"]).iter().enumerate().find(|(_, it)| !is_done(it))?;
    let progress = || format!("{at}/{}", pod.items(&["spec", "initContainers"]).len());
    let state = trouble(status).filter(|state| state != "PodInitializing").unwrap_or_else(progress);
    (condition(pod, "Initialized")["status"] != "True").then(|| format!("Init:{state}"))
}

/// Why a container is not running.
fn trouble(status: &Value) -> Option<String> {
    let ended = &status["state"]["terminated"];
    match (first_set([&status["state"]["waiting"]["reason"], &ended["reason"]]), ended.get("signal")) {
        (Value::String(reason), _) => Some(reason.clone()),
        (_, Some(signal)) => Some(format!("Signal:{signal}")),
        _ => ended.get("exitCode").map(|code| format!("ExitCode:{code}")),
    }
}

fn node_roles(node: &Value) -> Value {
    let keys = node["metadata"]["labels"].as_object().into_iter().flat_map(|labels| labels.keys());
    let roles =
        keys.filter_map(|key| key.strip_prefix("node-role.kubernetes.io/")).chain(node.label("kubernetes.io/role"));
    text_or(join(BTreeSet::from_iter(roles.filter(|role| !role.is_empty()).map(str::to_owned)), ","), NONE)
}

fn node_address(node: &Value, kind: &str) -> Value {
    let address = node.items(&["status", "addresses"]).iter().find(|address| address["type"] == kind);
    address.map_or(NONE.into(), |address| address["address"].clone())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pods_state_names_what_holds_it_up() {
        let waiting = |reason| json!([{"state": {"waiting": {"reason": reason}}}]);
        for (status, want) in [
            (json!({"phase": "Running"}), "Running"),
            (json!({"phase": "Failed", "reason": "Evicted"}), "Evicted"),
            (json!({"containerStatuses": waiting("CrashLoopBackOff")}), "CrashLoopBackOff"),
            (json!({"containerStatuses": [{"state": {"terminated": {"exitCode": 3}}}]}), "ExitCode:3"),
            (json!({"initContainerStatuses": waiting("PodInitializing")}), "Init:0/1"),
            (json!({"initContainerStatuses": waiting("ErrImagePull")}), "Init:ErrImagePull"),
        ] {
            assert_eq!(pod_state(&json!({"spec": {"initContainers": [{}]}, "status": status})), want);
        }
    }
}
