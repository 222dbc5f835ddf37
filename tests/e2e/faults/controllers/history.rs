//! What must hold in the members at every moment of a flow, judged by their own record of changes.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use serde_json::Value;

use super::flows::{BYSTANDER, Flow, MEMBERS};
use crate::harness::path_of;

pub const APPLIED: &str = "flotilla.io/applied";

/// By member and path.
pub type Copies = BTreeMap<(usize, String), Value>;

#[derive(Clone)]
pub struct Event {
    pub member: usize,
    pub object: Value,
    pub is_gone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    /// A copy was deleted, other than the one deletion of a copy that the flow does away with.
    Deleted,
    /// A workload had no ready pod, or fewer replicas than both before and after.
    Outage,
    /// A copy went back to an earlier revision, or to one that it has neither before nor after.
    WentBack,
    BystanderTouched,
    DependencyMissing,
}

/// `events` lead on from `before`, in one order for all members.
pub fn check(flow: &Flow, before: &Copies, events: &[Event]) -> Vec<(Harm, String)> {
    let after = replay(before.clone(), events);
    let (mut now, mut harms) = (before.clone(), Vec::new());
    for event in events {
        let (key, object) = (event.key(), &event.object);
        let mut harm = |harm, done: bool| {
            harms.extend(done.then(|| (harm, format!("{} in {}: {object}", key.1, MEMBERS[key.0]))));
        };
        let (first, last, held) = (before.get(&key), after.get(&key), now.get(&key));
        if event.is_gone || is_deleting(object) {
            harm(Harm::Deleted, last.is_some() || first.is_none_or(|first| uid(first) != uid(object)));
        } else {
            let is = |other: Option<&Value>| other.is_some_and(|other| version(other) == version(object));
            let had_arrived = held.zip(last).is_some_and(|(held, last)| version(held) == version(last));
            harm(Harm::WentBack, !is(last) && (had_arrived || !is(first)));
            harm(Harm::WentBack, held.and_then(revision).zip(revision(object)).is_some_and(|(old, new)| new < old));
        }
        if object.name() == BYSTANDER && !(flow.unjoins() && last.is_some_and(|last| revision(last).is_none())) {
            harm(Harm::BystanderTouched, held.is_some_and(|held| event.is_gone || sent(held) != sent(object)));
        }
        now = replay(now, std::slice::from_ref(event));

        let [ends, present] = [[before, &after], [&now; 2]].map(|states| states.map(|one| capacity(one, &key.1)));
        let is_short = present[0].0 < ends[0].0.min(ends[1].0);
        harm(Harm::Outage, is_short || ends[0].1 && ends[1].1 && !present[0].1);
        let holds = |name| now.iter().any(|((member, _), copy)| *member == key.0 && copy.name() == name);
        harm(Harm::DependencyMissing, holds("web") && !holds("conf"));
    }
    harms
}

pub fn replay(mut copies: Copies, events: &[Event]) -> Copies {
    for event in events {
        _ = if event.is_gone { copies.remove(&event.key()) } else { copies.insert(event.key(), event.object.clone()) };
    }
    copies
}

/// Each member's copies in a few words, such as `conf web=2x4`: the image's tag, and the replicas.
pub fn outline(copies: &Copies) -> [String; 2] {
    let word = |copy: &Value| match copy["spec"]["replicas"].as_i64() {
        Some(replicas) => format!("{}={}x{replicas}", copy.name(), version(copy).trim_start_matches("nginx:")),
        None => copy.name().to_owned(),
    };
    [0, 1].map(|member| {
        let own = copies.iter().filter(|((at, _), _)| *at == member).map(|(_, copy)| copy);
        let mut words = Vec::from_iter(own.filter(|it| !it.namespace().is_empty() && it.name() != BYSTANDER).map(word));
        words.sort();
        words.join(" ")
    })
}

impl Event {
    fn key(&self) -> (usize, String) {
        (self.member, path_of(&self.object))
    }
}

/// The replicas that all members have of one workload, and whether any is ready.
fn capacity(copies: &Copies, path: &str) -> (i64, bool) {
    let living = copies.iter().filter(|((_, at), copy)| at == path && !is_deleting(copy));
    living.fold((0, false), |(replicas, serves), (_, copy)| {
        let own = copy["spec"]["replicas"].as_i64().unwrap_or(0);
        (replicas + own, serves || own > 0 && copy["status"]["readyReplicas"].as_i64() > Some(0))
    })
}

/// What only the hub writes.
fn sent(copy: &Value) -> (&Value, &Value, Option<&str>) {
    (&copy["spec"], &copy["metadata"]["labels"], copy.annotation(APPLIED))
}

fn version(copy: &Value) -> &str {
    copy["spec"]["template"]["spec"]["containers"][0].text(&["image"])
}

/// That of the Work which it was made from.
fn revision(copy: &Value) -> Option<u64> {
    copy.annotation(APPLIED)?.split('/').nth(1)?.parse().ok()
}

fn uid(copy: &Value) -> &str {
    copy.text(&["metadata", "uid"])
}

fn is_deleting(copy: &Value) -> bool {
    copy["metadata"]["deletionTimestamp"].is_string()
}
