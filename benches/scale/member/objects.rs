//! A member's objects as JSON, about as large as Kubernetes' own. They are pieced together from text when they are
//! sent, which keeps the members' share of the machine small.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

pub const NODES: u64 = 10;
pub const VERSION: &str = r#"{"major":"1","minor":"33","gitVersion":"v1.33.4","gitTreeState":"clean","buildDate":"2025-08-13T15:00:00Z","goVersion":"go1.24.5","compiler":"gc","platform":"linux/amd64"}"#;
const CREATED: &str = r#""creationTimestamp":"2026-01-01T00:00:00Z""#;
const HASH: &str = "7c5ddbdf54";

/// The parts that are the same in every object of a kind, each without its braces.
static FIXED: LazyLock<Fixed> = LazyLock::new(|| {
    let all: Value = serde_json::from_str(include_str!("objects.json")).expect("objects.json is not JSON");
    let part = |name: &str| inside(&all[name].to_string()).to_owned();
    Fixed {
        applied_by: part("appliedBy"),
        reported_by: part("reportedBy"),
        deployment_status: part("deploymentStatus"),
        pod: ["podMetadata", "podSpec", "podStatus"].map(part),
        node: ["nodeMetadata", "nodeBody"].map(part),
    }
});

struct Fixed {
    applied_by: String,
    reported_by: String,
    deployment_status: String,
    pod: [String; 3],
    node: [String; 2],
}

pub struct Object {
    /// Its first version, from which its UID is made.
    pub born: u64,
    pub version: u64,
    pub content: Content,
}

pub enum Content {
    Applied(Applied),
    /// Of the Deployment with the same key.
    Pod,
    Node,
}

#[derive(Clone)]
pub struct Applied {
    pub generation: u64,
    /// The generation that its status is about, if it has one.
    pub observed: Option<u64>,
    pub probe_change: Option<usize>,
    /// Its labels and annotations, and then everything outside its metadata, with a comma before each field.
    marks: Arc<str>,
    body: Arc<str>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions {
    pub uid: Option<String>,
    resource_version: Option<String>,
}

impl Applied {
    pub fn parse(manifest: &[u8]) -> Option<(Self, Preconditions)> {
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(manifest).ok()?;
        let metadata = fields.remove("metadata")?.get();
        let mut marks: BTreeMap<&str, &RawValue> = serde_json::from_str(metadata).ok()?;
        let is_probe = marks.get("name").is_some_and(|name| inside(name.get()) == crate::probe::NAME);
        let spec = fields.get("spec").filter(|_| is_probe).and_then(|spec| spec.get().parse::<Value>().ok());
        let probe_change = spec.and_then(|spec| spec["minReadySeconds"].as_u64()).map(|change| change as usize);
        marks.retain(|name, _| matches!(*name, "labels" | "annotations"));
        let [marks, body] = [marks, fields].map(|fields| {
            fields.iter().flat_map(|(name, value)| [",\"", name, "\":", value.get()]).collect::<String>().into()
        });
        Some((Self { generation: 1, observed: None, probe_change, marks, body }, serde_json::from_str(metadata).ok()?))
    }

    pub fn succeed(&mut self, old: &Self) {
        (self.generation, self.observed) = (old.generation + u64::from(self.body != old.body), old.observed);
    }
}

impl Object {
    pub fn meets(&self, wanted: &Preconditions) -> bool {
        wanted.uid.as_ref().is_none_or(|uid| *uid == self.uid())
            && wanted.resource_version.as_ref().is_none_or(|version| *version == self.version.to_string())
    }

    fn uid(&self) -> String {
        format!("6f1c2d3e-4a5b-4c6d-8e7f-{:012x}", self.born)
    }

    /// `key` is `NAMESPACE/NAME`.
    pub fn write(&self, key: &str, json: &mut String) {
        json.reserve(4096);
        self.try_write(key, json).expect("a string takes any text");
    }

    fn try_write(&self, key: &str, json: &mut String) -> std::fmt::Result {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let Fixed { applied_by, reported_by, deployment_status, pod, node } = &*FIXED;
        write!(json, r#"{{"metadata":{{"uid":"{}","resourceVersion":"{}",{CREATED},"#, self.uid(), self.version)?;
        if !namespace.is_empty() {
            write!(json, r#""namespace":"{namespace}","#)?;
        }
        match &self.content {
            Content::Applied(Applied { generation, observed, marks, body, .. }) => {
                write!(json, r#""name":"{name}","generation":{generation}{marks},"managedFields":[{{{applied_by}}}"#)?;
                let Some(observed) = observed else { return write!(json, r#"]}}{body},"status":{{}}}}"#) };
                let status = format_args!(r#""status":{{"observedGeneration":{observed},{deployment_status}}}"#);
                write!(json, r#",{{{reported_by}}}]}}{body},{status}}}"#)
            }
            Content::Pod => {
                let [metadata, spec, status] = pod;
                write!(
                    json,
                    r#""name":"{name}-{HASH}-x7k2p","labels":{{"app":"{name}","pod-template-hash":"{HASH}"}},"#
                )?;
                write!(json, r#""ownerReferences":[{{"apiVersion":"apps/v1","kind":"ReplicaSet","controller":true,"#)?;
                write!(json, r#""name":"{name}-{HASH}","uid":"{}"}}],{metadata}}},"#, self.uid())?;
                // Versions go up in steps, so they are scattered first.
                let node = (self.born.wrapping_mul(2_654_435_761) >> 16) % NODES;
                write!(json, r#""spec":{{"nodeName":"node-{node}",{spec}}},"status":{{{status}}}}}"#)
            }
            Content::Node => write!(json, r#""name":"{name}",{}}},{}}}"#, node[0], node[1]),
        }
    }
}

pub fn system_namespace(uid: &str) -> String {
    let metadata = format!(r#"{{"name":"kube-system","uid":"{uid}","resourceVersion":"1",{CREATED}}}"#);
    format!(r#"{{"kind":"Namespace","apiVersion":"v1","metadata":{metadata},"status":{{"phase":"Active"}}}}"#)
}

/// Without its braces or quotes.
fn inside(json: &str) -> &str {
    &json[1..json.len() - 1]
}
