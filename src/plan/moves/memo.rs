//! What a binding must remember of its moves. It is stored on the binding, so a restart forgets nothing.

use std::collections::BTreeMap;

use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::object::is_default;
use flotilla_scheduler::Fleet;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Config;

/// On a binding: a [`Memo`], as JSON.
pub const MEMO: &str = "flotilla.io/moves";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memo {
    /// Where it was before the move that is under way.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) before: Option<Before>,
    /// By cluster, the ready replicas that it needs for that move to lose none.
    #[serde(skip_serializing_if = "is_default")]
    pub floors: BTreeMap<String, i32>,
    /// Since when, by cluster, a copy has been unhealthy.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unhealthy: BTreeMap<String, Timestamp>,
    /// Since when a cluster has been fit to fail back to.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) fit: BTreeMap<String, Timestamp>,
    /// While it holds an eviction back.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) suspicion: Suspicion,
    /// Whether a copy has run to its end. Its Work may go with its cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub finished: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Before {
    /// The digest of the placement that led there.
    pub placement: String,
    pub clusters: Vec<TargetCluster>,
    pub affinity_name: String,
}

impl Memo {
    pub fn of(binding: &ResourceBinding) -> Self {
        binding.metadata.annotations.get(MEMO).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(super) fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| !is_default(self))
    }
}

/// Whether so many members look dead that the fault is more likely the hub's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Suspicion {
    #[default]
    None,
    Present,
    EndedAt(Timestamp),
}

impl Suspicion {
    /// Members come back one by one, and the last must not be evicted for being last.
    pub(super) const LINGERS: SignedDuration = SignedDuration::from_secs(60);

    pub fn after(self, fleet: &Fleet, config: &Config, now: Timestamp) -> Self {
        let down = fleet.members().iter().filter(|member| member.is_down()).count();
        match self {
            _ if down > 1 && down as f64 > fleet.members().len() as f64 * config.unhealthy_threshold => Self::Present,
            Self::Present => Self::EndedAt(now),
            other => other,
        }
    }

    /// A new leader has seen none of what an earlier one `noted`.
    pub(super) fn or(self, noted: Self, now: Timestamp) -> Self {
        match (self, noted) {
            (Self::None, Self::Present) => Self::EndedAt(now),
            (Self::None, noted) => noted,
            (seen, _) => seen,
        }
    }
}
