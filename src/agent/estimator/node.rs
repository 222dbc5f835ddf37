//! What is kept of a node, and which pods it would take.

use std::collections::BTreeMap;

use flotilla_api::condition::{self, Condition};
use flotilla_api::karmada::pod::{NodeClaim, NodeSelectorTerm};
use flotilla_api::karmada::resources::{Amounts, ResourceList};
use flotilla_api::karmada::taint::{self, Taint};
use flotilla_api::selector::Labels;
use serde::Deserialize;

pub(super) struct Node {
    pub name: Box<str>,
    pub allocatable: Amounts,
    pub is_ready: bool,
    labels: PackedLabels,
    taints: Box<[Taint]>,
}

impl Node {
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        let Wire { metadata, mut spec, status } = serde_json::from_slice(json)?;
        if spec.unschedulable {
            let (key, effect) = ("node.kubernetes.io/unschedulable".into(), "NoSchedule".into());
            spec.taints.push(Taint { key, effect, ..Taint::default() });
        }
        Ok(Self {
            name: metadata.name,
            allocatable: Amounts::from(&status.allocatable),
            is_ready: condition::holds(&status.conditions, "Ready"),
            labels: PackedLabels::new(&metadata.labels),
            taints: spec.taints.into(),
        })
    }

    /// Whether a pod with this claim may run here, if there is room.
    pub fn admits(&self, claim: Option<&NodeClaim>) -> bool {
        let Some(claim) = claim else { return taint::untolerated(&self.taints, &[]).is_none() };
        let affinity = claim.hard_node_affinity.as_ref();
        taint::untolerated(&self.taints, &claim.tolerations).is_none()
            && claim.node_selector.iter().all(|(key, value)| self.labels.value_of(key) == Some(value))
            && affinity.is_none_or(|affinity| affinity.node_selector_terms.iter().any(|term| self.meets(term)))
    }

    /// An empty term matches no node.
    fn meets(&self, term: &NodeSelectorTerm) -> bool {
        !(term.match_expressions.is_empty() && term.match_fields.is_empty())
            && term.match_expressions.iter().all(|one| one.accepts(self.labels.value_of(&one.key)))
            && term.match_fields.iter().all(|one| one.key == "metadata.name" && one.accepts(Some(&self.name)))
    }
}

/// All labels in one allocation. An estimate reads those of every node, and its time goes mostly to cache misses.
struct PackedLabels {
    text: Box<str>,
    /// For each label: where its key starts, where its value starts, and where that ends.
    bounds: Box<[[u32; 3]]>,
}

impl PackedLabels {
    fn new(labels: &BTreeMap<String, String>) -> Self {
        let mut text = String::new();
        let mut append = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let bounds = labels.iter().map(|(key, value)| [append(""), append(key), append(value)]).collect();
        Self { text: text.into(), bounds }
    }
}

impl Labels for PackedLabels {
    fn value_of(&self, key: &str) -> Option<&str> {
        let bytes = |start: u32, end: u32| start as usize..end as usize;
        let same_length = self.bounds.iter().filter(|[start, middle, _]| (middle - start) as usize == key.len());
        let mut matching = same_length.filter(|[start, middle, _]| self.text[bytes(*start, *middle)] == *key);
        matching.next().map(|[_, middle, end]| &self.text[bytes(*middle, *end)])
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Box<str>,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: ResourceList,
    conditions: Vec<Condition>,
}
