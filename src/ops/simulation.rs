//! Stands in for the controllers and the node of one of the demo's members: it makes pods, and says that they run.

use std::collections::HashMap;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::{digest, time};
use flotilla_client::{APPLY_PATCH, Client, MERGE_PATCH, collection_path, object_path};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// A pod whose image has this in its name never starts.
pub const BROKEN: &str = "broken";
const NODE: &str = "simulated";
const MAX_PODS: i64 = 110;
const PERIOD: Duration = Duration::from_millis(500);
const START_UP: SignedDuration = SignedDuration::from_secs(2);
const WORKLOAD: &str = "demo.flotilla.io/workload";
const HASH: &str = "pod-template-hash";
const KINDS: [(&str, &str); 4] =
    [("apps/v1", "deployments"), ("apps/v1", "statefulsets"), ("apps/v1", "daemonsets"), ("batch/v1", "jobs")];

/// Never ends.
pub async fn run(member: Client) {
    loop {
        if let Err(error) = turn(&member).await {
            tracing::debug!(%error, "the simulation will try again");
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn turn(member: &Client) -> Result<(), ApiError> {
    let node = object_path("v1", "nodes", "", NODE);
    if member.find(&node).await?.is_none_or(|node| node["status"]["capacity"].is_null()) {
        apply(member, &node, &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})).await?;
        let room = json!({"cpu": "16", "memory": "64Gi", "pods": MAX_PODS.to_string()});
        let ready = json!([{"type": "Ready", "status": "True"}]);
        report(member, &node, json!({"capacity": room, "allocatable": room, "conditions": ready})).await?;
    }
    let (all, mut pods) = (member.get("/api/v1/pods").await?, HashMap::<_, Vec<_>>::new());
    all.items(&["items"])
        .iter()
        .for_each(|pod| pods.entry(pod.annotation(WORKLOAD).unwrap_or_default()).or_default().push(pod));
    for (api_version, plural) in KINDS {
        for workload in member.get(&collection_path(api_version, plural, "")).await?.items(&["items"]) {
            let its = pods.remove(workload.text(&["metadata", "uid"])).unwrap_or_default();
            let path = object_path(api_version, plural, workload.namespace(), workload.name());
            if let Err(error) = tend(member, &path, workload, its).await {
                tracing::debug!(%error, path, "the simulation will try again");
            }
        }
    }
    Ok(())
}

/// Takes a workload one step on. A Deployment's old pods go once the new ones are ready, and any other's at once.
async fn tend(member: &Client, path: &str, workload: &Value, pods: Vec<&Value>) -> Result<(), ApiError> {
    if workload["metadata"]["deletionTimestamp"].is_string() {
        return Ok(());
    }
    let (kind, spec) = (workload.text(&["kind"]), &workload["spec"]);
    let (hash, wanted) = (&digest::of(&spec["template"])[..8], spec["replicas"].as_i64().unwrap_or(1));
    let stem = if kind == "Deployment" { format!("{}-{hash}", workload.name()) } else { workload.name().into() };
    let names = Vec::from_iter((0..wanted.min(MAX_PODS)).map(|index| format!("{stem}-{index}")));
    let is_new = |pod: &&Value| pod.label(HASH) == Some(hash) && names.iter().any(|name| name == pod.name());
    let (new, old): (Vec<&Value>, Vec<&Value>) = pods.iter().copied().partition(is_new);
    let count_ready = |pods: &[&Value]| pods.iter().filter(|pod| pod["status"]["podIP"].is_string()).count() as i64;
    let pod_path = |name: &str| object_path("v1", "pods", workload.namespace(), name);

    for pod in old.iter().filter(|_| kind != "Deployment" || count_ready(&new) >= wanted) {
        member.delete(&pod_path(pod.name()), json!({})).await?;
    }
    for name in names.iter().filter(|name| pods.iter().all(|pod| pod.name() != *name)) {
        let mut pod = child("v1", "Pod", name, &owner_of_pods(member, workload, &stem).await?, &spec["template"]);
        pod.set(&["metadata", "labels", HASH], hash);
        pod.set(&["metadata", "annotations", WORKLOAD], workload["metadata"]["uid"].clone());
        pod.set(&["spec", "nodeName"], NODE);
        apply(member, &pod_path(name), &pod).await?;
    }
    for pod in new.iter().filter(|pod| pod["status"]["containerStatuses"].is_null()) {
        if time::parse(pod.text(&["metadata", "creationTimestamp"]))
            .is_some_and(|born| born + START_UP < Timestamp::now())
        {
            report(member, &pod_path(pod.name()), started(pod, kind == "Job")).await?;
        }
    }
    let status = status(
        workload,
        wanted,
        [pods.len(), new.len()].map(|count| count as i64),
        count_ready(&pods),
        count_ready(&new),
    );
    let is_shown = |(field, value): (&String, &Value)| {
        workload["status"][field] == *value || *value == 0 && workload["status"][field].is_null()
    };
    if !status.as_object().into_iter().flatten().all(is_shown) && workload["status"]["completionTime"].is_null() {
        report(member, path, status).await?;
    }
    Ok(())
}

async fn owner_of_pods(member: &Client, workload: &Value, name: &str) -> Result<Value, ApiError> {
    if workload["kind"] != "Deployment" {
        return Ok(workload.clone());
    }
    let spec = json!({"spec": {"selector": workload["spec"]["selector"], "template": workload["spec"]["template"]}});
    let set = child("apps/v1", "ReplicaSet", name, workload, &spec);
    apply(member, &object_path("apps/v1", "replicasets", workload.namespace(), name), &set).await
}

fn child(api_version: &str, kind: &str, name: &str, owner: &Value, body: &Value) -> Value {
    let (mut child, uid) = (body.clone(), &owner["metadata"]["uid"]);
    let owners = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": uid, "controller": true}]);
    let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "ownerReferences": owners}});
    json_patch::merge(&mut child, &head);
    child
}

/// The status of a pod that has had time to start.
fn started(pod: &Value, ends: bool) -> Value {
    let containers = pod.items(&["spec", "containers"]);
    let is_broken = containers.iter().any(|container| container.text(&["image"]).contains(BROKEN));
    let (phase, state) = match (is_broken, ends) {
        (true, _) => ("Pending", json!({"waiting": {"reason": "ImagePullBackOff"}})),
        (false, true) => ("Succeeded", json!({"terminated": {"exitCode": 0, "reason": "Completed"}})),
        (false, false) => ("Running", json!({"running": {"startedAt": time::now()}})),
    };
    let is_ready = phase == "Running";
    let each = containers
        .iter()
        .map(|it| json!({"name": it["name"], "image": it["image"], "ready": is_ready, "state": state}));
    json!({
        "phase": phase, "podIP": (!is_broken).then_some("192.0.2.1"), "containerStatuses": Vec::from_iter(each),
        "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
    })
}

fn status(workload: &Value, wanted: i64, [all, updated]: [i64; 2], ready: i64, new_and_ready: i64) -> Value {
    let (generation, is_done) = (&workload["metadata"]["generation"], new_and_ready >= wanted && all == updated);
    let holding = |kind: &str, holds: bool, reason: &str| json!({"type": kind, "status": if holds { "True" } else { "False" }, "reason": reason});
    let mut status = json!({
        "observedGeneration": generation, "replicas": all, "updatedReplicas": updated,
        "readyReplicas": ready, "availableReplicas": new_and_ready,
    });
    match workload.text(&["kind"]) {
        "Job" if is_done => {
            let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| holding(kind, true, "CompletionsReached"));
            let (now, succeeded) = (time::now(), workload["spec"]["completions"].as_i64().unwrap_or(1));
            json!({"active": 0, "succeeded": succeeded, "startTime": now, "completionTime": now, "conditions": conditions})
        }
        "Job" => json!({"active": all}),
        "DaemonSet" => json!({
            "observedGeneration": generation, "desiredNumberScheduled": wanted, "currentNumberScheduled": all,
            "updatedNumberScheduled": updated, "numberReady": ready, "numberAvailable": new_and_ready,
        }),
        "Deployment" => {
            let progress = if is_done { "NewReplicaSetAvailable" } else { "ReplicaSetUpdated" };
            status["conditions"] =
                json!([holding("Available", ready >= wanted, "Simulated"), holding("Progressing", true, progress)]);
            status
        }
        _ => status,
    }
}

async fn apply(member: &Client, path: &str, object: &Value) -> Result<Value, ApiError> {
    member.patch(&format!("{path}?fieldManager=simulation&force=true"), APPLY_PATCH, object).await
}

async fn report(member: &Client, path: &str, status: Value) -> Result<(), ApiError> {
    member.patch(&format!("{path}/status"), MERGE_PATCH, &json!({"status": status})).await.map(drop)
}
