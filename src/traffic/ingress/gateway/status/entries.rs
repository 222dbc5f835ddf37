//! The ingress's entries in a route's `parents` and in a policy's `ancestors`. Other controllers' stay as they are.

use std::collections::HashSet;

use flotilla_api::condition::Condition;
use flotilla_api::json::Json;
use flotilla_api::traffic::gateway::{CONTROLLER, GROUP, is_our_entry};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Finding, restate};
use crate::ingress::gateway::spec::{Fault, Parent, digest};

#[derive(Clone, Copy)]
pub struct List {
    field: &'static str,
    reference: &'static str,
    /// The standard's limit, which counts every controller's.
    room: usize,
}

pub const PARENTS: List = List { field: "parents", reference: "parentRef", room: 32 };
pub const ANCESTORS: List = List { field: "ancestors", reference: "ancestorRef", room: 16 };

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub parent: Parent,
    pub refused: Option<Fault>,
    pub unresolved: Option<Fault>,
    /// Some of its rules, but not all.
    pub dropped: Option<Fault>,
}

/// All that is kept of the entries that an object has.
#[derive(PartialEq)]
pub struct Shown {
    ours: Box<[Digests]>,
    others: usize,
}

#[derive(PartialEq)]
struct Digests {
    gateway: u64,
    whole: u64,
}

/// The digests of the names of the Gateways that an ingress of another class serves. Their entries are not ours to touch.
pub type Siblings = HashSet<u64>;

impl Entry {
    pub fn findings(&self) -> impl Iterator<Item = Finding<'_>> {
        let always = [Finding::unless("Accepted", &self.refused), Finding::unless("ResolvedRefs", &self.unresolved)];
        always.into_iter().chain(self.dropped.iter().map(|fault| Finding::because("PartiallyInvalid", fault)))
    }

    fn digest(&self, generation: i64) -> u64 {
        whole(&self.parent, self.findings().map(|finding| (finding, generation)))
    }
}

impl List {
    pub fn shown(self, object: &Value) -> Shown {
        let (ours, others): (Vec<_>, Vec<_>) =
            object.items(&["status", self.field]).iter().partition(|it| is_our_entry(it));
        let digests = |entry: &Value| {
            let Some(parent) = self.parent(object, entry) else { return Digests { gateway: 0, whole: 0 } };
            let findings = entry.items(&["conditions"]).iter().map(|condition| {
                let [kind, reason, message] = ["type", "reason", "message"].map(|field| condition.text(&[field]));
                let finding = Finding { kind, holds: condition["status"] == "True", reason, message };
                (finding, condition["observedGeneration"].as_i64().unwrap_or_default())
            });
            Digests { gateway: digest(&parent.gateway), whole: whole(&parent, findings) }
        };
        Shown { ours: ours.into_iter().map(digests).collect(), others: others.len() }
    }

    /// `None` if the object shows these entries already. Otherwise a digest of them.
    pub fn news(self, shown: &Shown, entries: &[Entry], generation: i64, siblings: &Siblings) -> Option<u64> {
        let own = || shown.ours.iter().filter(|it| !siblings.contains(&it.gateway)).map(|it| it.whole);
        let room = self.room.saturating_sub(shown.others + shown.ours.len() - own().count());
        let wanted = entries.iter().take(room).map(|entry| entry.digest(generation)).fold(0, u64::wrapping_add);
        (wanted != own().fold(0, u64::wrapping_add)).then_some(wanted)
    }

    /// The part of the status to write.
    pub fn patch(self, object: &Value, entries: &[Entry], generation: i64, siblings: &Siblings) -> Value {
        let is_own = |entry: &&Value| {
            is_our_entry(entry) && self.parent(object, entry).is_none_or(|it| !siblings.contains(&digest(&it.gateway)))
        };
        let (own, others): (Vec<_>, Vec<_>) = object.items(&["status", self.field]).iter().partition(is_own);
        let written = |entry: &Entry| {
            let Parent { gateway, names_namespace, section, port } = &entry.parent;
            let mut reference = json!({"group": GROUP, "kind": "Gateway", "name": *gateway.name});
            reference.set(&["namespace"], names_namespace.then_some(&*gateway.namespace));
            reference.set(&["sectionName"], section.as_deref());
            reference.set(&["port"], *port);
            let old = own.iter().find(|old| self.parent(object, old).as_ref() == Some(&entry.parent));
            let old = old.and_then(|old| Vec::<Condition>::deserialize(&old["conditions"]).ok()).unwrap_or_default();
            let conditions = restate(&old, entry.findings(), generation);
            json!({self.reference: reference, "controllerName": CONTROLLER, "conditions": conditions})
        };
        let room = self.room.saturating_sub(others.len());
        let all = others.iter().map(|entry| (*entry).clone()).chain(entries.iter().take(room).map(written));
        json!({self.field: Vec::from_iter(all)})
    }

    fn parent(self, object: &Value, entry: &Value) -> Option<Parent> {
        Parent::read(&entry[self.reference], &object.namespace().into())
    }
}

/// In any order, and without the conditions that others have added.
fn whole<'a>(parent: &Parent, findings: impl Iterator<Item = (Finding<'a>, i64)>) -> u64 {
    let own = findings.filter(|(finding, _)| !super::is_foreign(finding.kind));
    digest(&(parent, own.map(|finding| digest(&finding)).fold(0, u64::wrapping_add)))
}
