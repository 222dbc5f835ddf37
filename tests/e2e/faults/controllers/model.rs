//! A model of two members: conditional writes, a log of changes, and controllers that take a while.
//!
//! It knows no clock and no task, so it outlives each hub. `real` checks that real members end as it does.

use flotilla_api::json::Json;
use flotilla_api::well_known::MANAGED_LABEL;
use http::Method;
use serde_json::{Value, json};

use super::history::{Copies, Event};
use crate::harness::{BAD_IMAGE, collection_of, path_of};

pub const POOLS: &str = "pools.example.com/v1";
/// Above the version that no object has, with which the agent creates.
const FIRST_VERSION: usize = 2;

#[derive(Default)]
pub struct Model {
    pub copies: Copies,
    pub log: Vec<Event>,
    pub is_down: [bool; 2],
    /// How many ticks after its CRD is established a member lists the kind.
    pub discovery_lag: [u32; 2],
    /// Whether a member says that it has deleted what it has not.
    pub ignores_deletions: bool,
    established_for: [u32; 2],
}

/// The code of a refusal.
type Outcome = Result<Value, u16>;

impl Model {
    pub fn read(&self, member: usize, path: &str, query: &str) -> Outcome {
        match path {
            "/readyz" | "/version" => Ok(json!({"gitVersion": "v1.34.0"})),
            "/api/v1/namespaces/kube-system" => Ok(json!({"metadata": {"name": "kube-system", "uid": "model"}})),
            "/api" | "/apis" => Ok(self.discovery(member, path)),
            _ if query.contains("limit=") => {
                let is_listed = |copy: &Value| is_of(copy, path) || collection_of(copy) == path;
                let is_selected =
                    |copy: &&Value| !query.contains("labelSelector") || copy.label(MANAGED_LABEL).is_some();
                let own = self.copies.iter().filter(|((at, _), copy)| *at == member && is_listed(copy));
                let items = Vec::from_iter(own.map(|(_, copy)| copy).filter(is_selected));
                let version = (self.log.len() + FIRST_VERSION - 1).to_string();
                Ok(json!({"metadata": {"resourceVersion": version}, "items": items}))
            }
            _ => self.copies.get(&(member, path.into())).cloned().ok_or(404),
        }
    }

    /// Where in the log a watch from a version starts.
    pub fn position_after(version: usize) -> usize {
        version + 1 - FIRST_VERSION
    }

    /// What a watch of the managed objects in `collection` says of an entry in the log.
    pub fn watch_event(&self, member: usize, collection: &str, position: usize) -> Option<Value> {
        let event = Some(&self.log[position]).filter(|it| it.member == member && is_of(&it.object, collection))?;
        let is_selected = !event.is_gone && event.object.label(MANAGED_LABEL).is_some();
        Some(json!({"type": if is_selected { "MODIFIED" } else { "DELETED" }, "object": event.object}))
    }

    /// A `PATCH` is a server-side apply if the body has a kind, and else a merge.
    pub fn write(&mut self, member: usize, method: &Method, path: &str, body: Value) -> Outcome {
        let path = if method == Method::POST { path_of(&body) } else { path.into() };
        let old = self.copies.get(&(member, path)).cloned();
        let Some(old) = old else { return self.create(member, body) };
        let conditions = &body[if method == Method::DELETE { "preconditions" } else { "metadata" }];
        let fails = |field: &str| !conditions[field].is_null() && conditions[field] != old["metadata"][field];
        if method == Method::POST || fails("uid") || fails("resourceVersion") {
            return Err(409);
        }
        if method == Method::DELETE {
            let inside = self.copies.iter().filter(|((at, _), it)| *at == member && it.namespace() == old.name());
            let inside = inside.filter(|_| old["kind"] == "Namespace").map(|(_, copy)| copy.clone());
            let doomed = Vec::from_iter(inside.chain([old.clone()]).filter(|_| !self.ignores_deletions));
            doomed.into_iter().for_each(|copy| drop(self.record(member, copy, true)));
            return Ok(old);
        }
        let mut new = old.clone();
        if body["kind"].is_string() {
            ["spec", "data"].into_iter().for_each(|part| drop(new.unset(&[part])));
            ["labels", "annotations"].into_iter().for_each(|part| drop(new.unset(&["metadata", part])));
        }
        json_patch::merge(&mut new, &body);
        if new["spec"] != old["spec"] {
            new.set(&["metadata", "generation"], old["metadata"]["generation"].as_i64().map(|last| last + 1));
        }
        Ok(if new == old { old } else { self.record(member, new, false) })
    }

    fn create(&mut self, member: usize, mut new: Value) -> Outcome {
        let home = (member, format!("/api/v1/namespaces/{}", new.namespace()));
        if new["apiVersion"].is_null() || !new.namespace().is_empty() && !self.copies.contains_key(&home) {
            return Err(404);
        }
        if new["metadata"]["uid"].is_string() {
            return Err(409);
        }
        new.set(&["metadata", "uid"], uuid::Uuid::new_v4().to_string());
        new.set(&["metadata", "generation"], 1);
        Ok(self.record(member, new, false))
    }

    /// One turn of the members' own controllers. A Deployment takes two to get ready.
    pub fn tick(&mut self) {
        let running = self.copies.iter().filter(|((member, _), _)| !self.is_down[*member]);
        let mut changed = Vec::new();
        for ((member, _), copy) in running {
            let status = match copy.text(&["kind"]) {
                "Deployment" => next_status(copy),
                "CustomResourceDefinition" => {
                    self.established_for[*member] += 1;
                    json!({"conditions": [{"type": "Established", "status": "True"}]})
                }
                _ => continue,
            };
            if status != copy["status"] {
                let mut copy = copy.clone();
                copy["status"] = status;
                changed.push((*member, copy));
            }
        }
        changed.into_iter().for_each(|(member, copy)| drop(self.record(member, copy, false)));
    }

    fn record(&mut self, member: usize, mut object: Value, is_gone: bool) -> Value {
        object.set(&["metadata", "resourceVersion"], (self.log.len() + FIRST_VERSION).to_string());
        self.log.push(Event { member, object: object.clone(), is_gone });
        self.copies = super::history::replay(std::mem::take(&mut self.copies), &self.log[self.log.len() - 1..]);
        object
    }

    fn discovery(&self, member: usize, root: &str) -> Value {
        let lists_pools = self.established_for[member] > self.discovery_lag[member];
        let kinds = [
            ("v1", "Namespace", "Cluster"),
            ("v1", "ConfigMap", "Namespaced"),
            ("apps/v1", "Deployment", "Namespaced"),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "Cluster"),
        ];
        let kinds = kinds.into_iter().chain(lists_pools.then_some((POOLS, "Pool", "Namespaced")));
        let group = |(api_version, kind, scope): (&str, &str, &str)| {
            let name = api_version.strip_suffix("/v1").unwrap_or("");
            let plural = format!("{}s", kind.to_lowercase());
            let resources = json!([{"resource": plural, "scope": scope, "responseKind": {"kind": kind}}]);
            json!({"metadata": {"name": name}, "versions": [{"version": "v1", "resources": resources}]})
        };
        let groups = kinds.filter(|(api_version, ..)| (*api_version == "v1") == (root == "/api")).map(group);
        json!({"kind": "APIGroupDiscoveryList", "items": Vec::from_iter(groups)})
    }
}

fn next_status(deployment: &Value) -> Value {
    let (status, generation) = (&deployment["status"], &deployment["metadata"]["generation"]);
    let wanted = deployment["spec"]["replicas"].as_i64().unwrap_or(1);
    let is_bad = deployment["spec"]["template"]["spec"]["containers"][0]["image"] == BAD_IMAGE;
    let has_started = status["observedGeneration"] == *generation && !is_bad;
    let ready = if has_started { wanted } else { status["readyReplicas"].as_i64().unwrap_or(0).min(wanted) };
    let (replicas, updated) = if has_started { (wanted, wanted) } else { (ready + 1, 1) };
    json!({
        "observedGeneration": generation, "replicas": replicas, "updatedReplicas": updated,
        "readyReplicas": ready, "availableReplicas": ready,
    })
}

/// `collection` is the path for all namespaces.
fn is_of(object: &Value, collection: &str) -> bool {
    collection_of(&json!({"apiVersion": object["apiVersion"], "kind": object["kind"]})) == collection
}
