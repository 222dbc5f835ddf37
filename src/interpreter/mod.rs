//! What a kind means: its replicas, dependencies, health and status, and which of its fields a member owns.
//!
//! Every answer depends only on the objects given, so that a converged system writes nothing.

mod autoscaled;
mod built_in;
mod conditions;
mod ownership;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::error::ApiError;
use crate::api::karmada::binding::{AggregatedStatusItem, ReplicaRequirements, TargetCluster};
use crate::api::selector::LabelSelector;

/// The annotation on a copy that says from which generation of its template it was made.
pub use crate::api::well_known::TEMPLATE_GENERATION;
/// The label that, when `true`, leaves a copy's replica count to its member.
pub const RETAIN_REPLICAS: &str = "resourcetemplate.karmada.io/retain-replicas";

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Default)]
pub struct Interpreter {}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Replicas {
    pub count: i32,
    pub requirements: Option<ReplicaRequirements>,
}

/// One cluster's part of a workload.
#[derive(Clone, Copy, Debug)]
pub struct Share<'a> {
    pub cluster: &'a str,
    pub replicas: i32,
    /// Every cluster's part, this one's included.
    pub all: &'a [TargetCluster],
    /// Whether the parts add up to the whole, rather than each being all of it.
    pub divided: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Healthy,
    Unhealthy,
    Unknown,
}

/// What a workload needs beside it: one object by name, or those that a selector matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dependency {
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

impl Interpreter {
    /// How many replicas a template asks for, or `None` if it is not a workload.
    pub async fn replicas(&self, template: &Value) -> Result<Option<Replicas>> {
        Ok(built_in::replicas(template))
    }

    /// Sizes a workload's manifest for one cluster.
    pub async fn revise_replicas(&self, manifest: &mut Value, share: Share<'_>) -> Result<()> {
        built_in::revise_replicas(manifest, share);
        Ok(())
    }

    /// Takes out the kind's fields that belong to the hub, or to the cluster that the template was exported from.
    pub fn strip(&self, template: &mut Value) {
        built_in::strip(template);
    }

    /// Puts into `desired` what the member owns in its live copy, which must still have its `managedFields`.
    pub async fn retain(&self, desired: &mut Value, live: &Value) -> Result<()> {
        built_in::retain(desired, live);
        autoscaled::retain(desired, live, &["spec", "replicas"]);
        Ok(())
    }

    /// The part of a copy's status that is reported to the hub.
    pub async fn reflect(&self, live: &Value) -> Result<Option<Value>> {
        Ok(built_in::reflect(live))
    }

    pub async fn health(&self, live: &Value) -> Result<Health> {
        Ok(built_in::is_healthy(live).into())
    }

    /// The template's new status, or `None` to leave it. `items` has an entry for each cluster that has a Work.
    pub async fn aggregate(&self, template: &Value, items: &[AggregatedStatusItem]) -> Result<Option<Value>> {
        Ok(built_in::aggregate(template, items))
    }

    pub async fn dependencies(&self, template: &Value) -> Result<Vec<Dependency>> {
        Ok(built_in::dependencies(template))
    }

    /// Whether a copy that was applied and is now missing may have run to its end, and so must not be made again.
    pub fn may_have_finished(&self, manifest: &Value, last_status: Option<&Value>) -> bool {
        built_in::may_have_finished(manifest, last_status.unwrap_or(&Value::Null))
    }
}

impl Health {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Healthy => "Healthy",
            Self::Unhealthy => "Unhealthy",
            Self::Unknown => "Unknown",
        }
    }
}

impl From<bool> for Health {
    fn from(healthy: bool) -> Self {
        if healthy { Self::Healthy } else { Self::Unhealthy }
    }
}
