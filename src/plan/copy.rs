//! What a Work says of its copy in one cluster.

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Kept, PRUNE, Reason, USED_BY_RELEASED, named};
use flotilla_api::karmada::service::GROUP as MULTI_CLUSTER;
use flotilla_api::karmada::work::{AT_LEAST, ENDED, FLOOR, Health, NEEDS, SHARE, Vitals, Work};
use flotilla_api::mcs;
use flotilla_api::references::{self, CLAIM};
use serde_json::Value;

/// Fields by which a StatefulSet, or an operator's object, asks for volumes of its own.
const VOLUME_FIELDS: [&str; 4] = ["volumeClaimTemplates", "volumeClaimTemplate", "storageClassName", "storageClass"];

/// What an object is to an application. One of a higher role keeps those of a lower one beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It runs nothing.
    #[default]
    Support,
    /// Its operator may run anything for it.
    Custom,
    Pods,
}

#[derive(Clone, Debug, Default)]
pub struct MemberCopy {
    pub role: Role,
    pub is_volume: bool,
    pub is_container: bool,
    /// The replicas that the Work was rendered with, if it is a workload.
    pub share: Option<i32>,
    pub floor: Option<i32>,
    pub at_least: Option<i32>,
    /// Whether the member has taken the Work as it is now.
    pub is_current: bool,
    pub is_reported: bool,
    pub health: Health,
    pub vitals: Vitals,
    pub status: Value,
    /// If the Work has been deleted, what that is doing to the copy.
    pub ending: Option<Fate>,
    pub ended_for: Option<Reason>,
    pub kept: Option<Kept>,
    pub prune: Option<Fate>,
    pub is_used_by_released: bool,
    pub is_preserved: bool,
}

impl Role {
    pub fn of(work: &Work) -> Self {
        let group = Identity::of_manifest(work.manifest()).group;
        let is_kubernetes = !group.contains('.') || group.ends_with(".k8s.io") && !group.starts_with("gateway.");
        if work.metadata.annotations.contains_key(SHARE) || references::pod_template(work.manifest()).is_some() {
            Self::Pods
        } else if is_kubernetes || group == MULTI_CLUSTER || group == mcs::QUERY_GROUP {
            Self::Support
        } else {
            Self::Custom
        }
    }
}

impl MemberCopy {
    /// `vitals` is the interpreter's reading of a manifest and its reported status.
    pub fn of(work: &Work, vitals: impl FnOnce(&Value, &Value) -> Vitals) -> Self {
        let (identity, reported) = (Identity::of_manifest(work.manifest()), work.status.manifest_statuses.first());
        let mark = |key: &str| work.metadata.annotations.get(key).map(String::as_str);
        let number = |text: Option<&str>| text?.parse().ok();
        let status = reported.and_then(|reported| reported.status.clone()).unwrap_or_default();
        let mut vitals = vitals(work.manifest(), &status);
        vitals.is_finished |= condition::holds(&work.status.conditions, ENDED);
        Self {
            role: Role::of(work),
            is_volume: identity.is_volume(),
            is_container: identity.is_container(),
            share: number(mark(SHARE)),
            floor: number(mark(FLOOR)),
            at_least: number(work.manifest().annotation(AT_LEAST)),
            is_current: work.is_applied(),
            is_reported: reported.is_some(),
            health: reported.and_then(|reported| reported.health).unwrap_or_default(),
            vitals,
            status,
            ending: work.metadata.deletion_timestamp.is_some().then(|| work.fate()),
            ended_for: work.removal_reason(),
            kept: work.kept(),
            prune: mark(PRUNE).and_then(named),
            is_used_by_released: mark(USED_BY_RELEASED).is_some(),
            is_preserved: work.spec.preserve_resources_on_deletion == Some(true),
        }
    }

    /// Whether it was doing any good when it last reported. One that cannot be judged is taken to.
    pub fn works(&self) -> bool {
        self.ready() > 0 || self.is_reported && self.health != Health::Unhealthy
    }

    pub fn ready(&self) -> i32 {
        self.vitals.ready.unwrap_or(0)
    }

    pub fn is_living(&self) -> bool {
        self.ending.is_none()
    }
}

/// The volume that holds a copy's data, in words. `beside` finds a Work of the same cluster by its name.
pub fn volume_of(work: &Work, beside: impl Fn(&str) -> Option<Work>) -> Option<String> {
    let (manifest, has_run) = (work.manifest(), !work.status.manifest_statuses.is_empty());
    if Role::of(work) == Role::Support {
        return None;
    }
    let is_bound = |claim: &Work| {
        let status = claim.status.manifest_statuses.first().and_then(|reported| reported.status.as_ref());
        Identity::of_manifest(claim.manifest()).is_volume() && status.is_some_and(|status| status["phase"] == "Bound")
    };
    let pod = references::pod_template(manifest).map_or(&Value::Null, |pod| &pod["spec"]);
    let claims = references::named(manifest, pod).into_iter().filter(|(kind, _)| *kind == CLAIM);
    let mut claims = claims.map(|(kind, name)| Identity { group: "", kind, namespace: manifest.namespace(), name });
    // Of a claim that the hub did not send, it knows only that the copy has had the chance to use it.
    let named = claims.find(|claim| beside(&claim.work_name()).map_or(has_run, |claim| is_bound(&claim)));
    let needs = work.metadata.annotations.get(NEEDS).into_iter().flat_map(|names| names.split(','));
    let needed = || needs.filter_map(&beside).find(is_bound).map(|claim| claim.manifest().name().to_owned());
    match named.map(|claim| claim.name.to_owned()).or_else(needed) {
        Some(claim) => Some(format!("the claim {claim}")),
        None => (has_run && asks_for_volumes(&manifest["spec"])).then(|| "its own claims".into()),
    }
}

fn asks_for_volumes(value: &Value) -> bool {
    let is_set = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    match value {
        Value::Array(items) => items.iter().any(asks_for_volumes),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| *name != "ephemeral")
            .any(|(name, inner)| VOLUME_FIELDS.contains(&name.as_str()) && is_set(inner) || asks_for_volumes(inner)),
        _ => false,
    }
}
