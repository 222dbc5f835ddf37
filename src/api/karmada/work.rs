//! Work: what one member must hold for one binding, and what came of it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::binding::binding_key;
use super::endpoints::{CARRIES_LABEL, COLLECT_LABEL};
use super::policy::DriftPolicy;
use crate::condition::{self, Condition};
use crate::json::Json;
use crate::key::ObjectKey;
use crate::object::ObjectMeta;
use crate::selector::Labels;
use crate::well_known::SYSTEM_LABEL;

/// The condition that says whether the member took the manifests.
pub const APPLIED: &str = "Applied";
/// The condition of a Work whose copy has run its course and has been cleared away.
pub const ENDED: &str = "Ended";
/// Where drift is not mended, the condition that names the fields which differ. A binding has it too.
pub const DRIFTED: &str = "Drifted";
/// The condition with what the member warned of when it last took the manifests. A binding has it too.
pub const WARNED: &str = "Warned";
/// On a Work: the replicas that it was rendered with, before any override. Its health is for that many.
pub const SHARE: &str = "flotilla.io/share";
/// On a Work: the names, with commas, of the Works that carry its dependencies.
pub const NEEDS: &str = "flotilla.io/needs";
/// The same, for what an earlier manifest used, for as long as its pods may run or come back.
pub const NEEDED_BEFORE: &str = "flotilla.io/needed-before";
/// The same for those that are chosen by labels: as JSON, pairs of a nameless Work name and a selector.
pub const NEEDS_SELECTED: &str = "flotilla.io/needs-selected";
/// On a Work, during a move: the ready replicas that its copy must reach before the old ones go.
pub const FLOOR: &str = "flotilla.io/floor";
/// On its manifest, where an autoscaler is involved: the least count that the copy is to run meanwhile.
pub const AT_LEAST: &str = "flotilla.io/at-least";
/// A label on the Works that take a namespace to every member: its name.
pub const CARRIES_NAMESPACE: &str = "flotilla.io/carries-namespace";
/// The messages of a Work's `Dispatching` condition, which Karmada's clients compare.
pub const DISPATCHED: &str = "Work is being dispatched to member clusters.";
pub const SUSPENDED: &str = "Work dispatching is in a suspended state.";

const BINDING_NAMESPACE: &str = "resourcebinding.karmada.io/namespace";
const BINDING_NAME: &str = "resourcebinding.karmada.io/name";
const CLUSTER_BINDING_NAME: &str = "clusterresourcebinding.karmada.io/name";

wire_structs! {
    Work {
        required { api_version: String, kind: String, metadata: ObjectMeta, spec: WorkSpec }
        optional { status: WorkStatus }
    }

    WorkSpec {
        required { workload: WorkloadTemplate }
        optional {
            suspend_dispatching: Option<bool>,
            preserve_resources_on_deletion: Option<bool>,
            /// Not in Karmada, nor is the one below.
            drift_policy: DriftPolicy,
            adopt_if_identical: bool,
        }
    }

    WorkloadTemplate {
        optional { manifests: Vec<Value> }
    }

    WorkStatus {
        optional { conditions: Vec<Condition>, manifest_statuses: Vec<ManifestStatus> }
    }

    ManifestStatus {
        required { identifier: ResourceIdentifier }
        optional {
            status: Option<Value>,
            health: Option<Health>,
        }
    }

    ResourceIdentifier {
        required { ordinal: i64, version: String, kind: String, resource: String, name: String }
        optional { group: String, namespace: String }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Health {
    Healthy,
    Unhealthy,
    #[default]
    #[serde(other)]
    Unknown,
}

/// What the interpreter reads from a copy's reported status, beyond its health.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Vitals {
    /// Its ready pods, if its kind counts them.
    pub ready: Option<i32>,
    /// Whether it has run to its end, well or not.
    pub is_finished: bool,
    /// Whether something in the member decides its number of replicas.
    pub is_autoscaled: bool,
    /// Whether pods of an earlier manifest may still run.
    pub has_old_pods: bool,
    pub testimony: Testimony,
}

/// How much its controller has said of a copy whose kind is not built in. Silence passes for health, so a copy can only
/// take over from one that has said no more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Testimony {
    #[default]
    Nothing,
    AStatus,
    Readiness,
}

/// The most that a Work may take without its status, which must fit beside it.
pub const MAX_BYTES_WITHOUT_STATUS: usize = crate::object::MAX_BYTES - 3 * ROOM_FOR_MARKS;
/// What a Work must be able to grow by when it is kept or removed.
const ROOM_FOR_MARKS: usize = 8 << 10;

impl WorkStatus {
    /// Abridges the copies' statuses if they would not fit into a Work that takes so much already.
    pub fn fit_beside(&mut self, bytes: usize) {
        let own = crate::json::to_vec(self).map_or(0, |text| text.len());
        if bytes + own + ROOM_FOR_MARKS > crate::object::MAX_BYTES {
            self.manifest_statuses.iter_mut().filter_map(|one| one.status.as_mut()).for_each(abridge);
        }
    }
}

/// Keeps the counts and short words at the top of a copy's status.
pub fn abridge(status: &mut Value) {
    let fields = status.as_object().into_iter().flatten();
    let short = fields
        .filter(|(key, value)| !value.is_object() && !value.is_array() && key.len() + crate::json::size(value) <= 100);
    *status = short.take(32).map(|(key, value)| (key.clone(), value.clone())).collect();
}

impl Work {
    /// The first, which is the only one of a Work that the hub made. Null if it has none.
    pub fn manifest(&self) -> &Value {
        self.spec.workload.manifests.first().unwrap_or(&Value::Null)
    }

    /// Whether it only asks its agent something. Such a manifest has no name, so it is never taken for a copy.
    pub fn is_a_question(&self) -> bool {
        self.manifest().name().is_empty()
    }

    pub fn is_applied(&self) -> bool {
        is_applied(&self.status.conditions, self.metadata.generation)
    }
}

/// Whether a Work's member has taken this generation of it. karmada-agent does not say which it has.
pub fn is_applied(conditions: &[Condition], generation: i64) -> bool {
    let applied = condition::find(conditions, APPLIED).filter(|applied| applied.holds());
    applied.is_some_and(|applied| applied.observed_generation.is_none_or(|seen| seen >= generation))
}

/// The annotations that say which binding a Work comes from.
pub fn binding_marks(binding: &ObjectKey) -> BTreeMap<String, String> {
    let marks: &[_] = match &*binding.namespace {
        "" => &[(CLUSTER_BINDING_NAME, &binding.name)],
        _ => &[(BINDING_NAMESPACE, &binding.namespace), (BINDING_NAME, &binding.name)],
    };
    marks.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

/// The binding that a Work's annotations name.
pub fn binding_in(marks: &BTreeMap<String, String>) -> Option<ObjectKey> {
    match (marks.get(BINDING_NAMESPACE), marks.get(BINDING_NAME)) {
        (Some(namespace), Some(name)) => Some(binding_key(namespace, name)),
        _ => marks.get(CLUSTER_BINDING_NAME).map(|name| binding_key("", name)),
    }
}

impl From<bool> for Health {
    fn from(healthy: bool) -> Self {
        if healthy { Self::Healthy } else { Self::Unhealthy }
    }
}

/// Whether a Work with these labels is the hub's own plumbing, which is of no use without it.
pub fn is_the_hubs_own(labels: &impl Labels) -> bool {
    [SYSTEM_LABEL, CARRIES_LABEL, COLLECT_LABEL].iter().any(|label| labels.value_of(label).is_some())
}
