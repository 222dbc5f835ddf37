//! How the hub learns what its front doors see: it lists [`Question`]s in one Lease, and each replica of an ingress or
//! a proxy answers in a Lease of its own. Not in Karmada.
//!
//! A replica speaks only of what it was asked, so its [`Report`] is small however many routes it has.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::digest;

/// Of all these Leases. Whoever may write here can hasten a removal and sway a rollout, so nothing else is kept in it.
pub const NAMESPACE: &str = "flotilla-traffic";
/// The name of the hub's Lease.
pub const HUB_LEASE: &str = "questions";
/// On the hub's Lease: a list of [`Question`]s, as JSON.
pub const QUESTIONS: &str = "flotilla.io/questions";
/// On a replica's Lease: its [`Report`], as JSON.
pub const REPORT: &str = "flotilla.io/report";

/// With [`MAX_SERVICES`], it keeps a report under the limit on an object's annotations. Further questions wait.
pub const MAX_QUESTIONS: usize = 800;
const MAX_SERVICES: usize = 16_000;
const HASH_DIGITS: usize = 8;

/// About one Service in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    pub namespace: String,
    pub service: String,
    pub cluster: String,
    /// Tells it from an earlier one, whose answers no longer count.
    pub round: String,
    pub topic: Topic,
    /// Narrows a [`Topic::Flow`] to these, where the Service has others that stay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<BTreeSet<IpAddr>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Topic {
    /// Answered with a [`Flow`].
    Flow,
    /// Answered with the [`Counts`] since the replica first saw the question.
    Counts { slow_after_milliseconds: Option<u32> },
}

/// From what a removal need not wait for, to what is furthest from that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Flow {
    Ended,
    /// It sends there, and has nowhere else to send to.
    Alone,
    /// It sends no more, and requests are in flight.
    Ending,
    Sending,
}

wire_structs! {
    #[derive(Copy)]
    Counts {
        optional { requests: u64, failures: u64, slow: u64 }
    }

    /// The answers are by [`Question::id`].
    Report {
        optional { routed: Routed, flows: BTreeMap<String, Flow>, counts: BTreeMap<String, Counts> }
    }
}

/// The Services that a replica sends to, as sorted hashes in hex, or `*` for too many. It may hold one that it should
/// not, which costs only a question.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routed(String);

impl Question {
    pub fn id(&self) -> String {
        digest::of(self)
    }
}

impl Routed {
    /// From namespaces and names.
    pub fn of<'a>(services: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let hashes = BTreeSet::from_iter(services.map(|(namespace, name)| hash(namespace, name)));
        Self(if hashes.len() > MAX_SERVICES { "*".into() } else { hashes.into_iter().map(hex).collect() })
    }

    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        let (hashes, _) = self.0.as_bytes().as_chunks::<HASH_DIGITS>();
        let wanted = hex(hash(namespace, name));
        self.0 == "*" || hashes.binary_search_by(|one| one[..].cmp(wanted.as_bytes())).is_ok()
    }
}

/// FNV-1a, since a replica hashes all its Services every second.
fn hash(namespace: &str, name: &str) -> u32 {
    let bytes = namespace.bytes().chain([b'/']).chain(name.bytes());
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

fn hex(hash: u32) -> String {
    format!("{hash:0HASH_DIGITS$x}")
}

impl Add for Counts {
    type Output = Self;

    /// A sum must fit a status, whose numbers are signed.
    fn add(self, other: Self) -> Self {
        let sum = |a: u64, b: u64| a.saturating_add(b).min(i64::MAX.unsigned_abs());
        Self {
            requests: sum(self.requests, other.requests),
            failures: sum(self.failures, other.failures),
            slow: sum(self.slow, other.slow),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_report_fits_in_annotations_and_holds_every_service() {
        let names = Vec::from_iter((0..=MAX_SERVICES).map(|number| format!("web-{number}")));
        let routed = |names: &[String]| Routed::of(names.iter().map(|name| ("shop", name.as_str())));
        let counts = Counts { requests: u64::MAX, failures: u64::MAX, slow: u64::MAX };
        let counts = (0..MAX_QUESTIONS).map(|number| (digest::of(&number), counts)).collect();
        let report = Report { routed: routed(&names[1..]), counts, ..Report::default() };
        assert!(serde_json::to_vec(&report).unwrap().len() < 250 << 10);
        assert!(names[1..].iter().all(|name| report.routed.contains("shop", name)));
        assert!(!report.routed.contains("shop", &names[0]) && !report.routed.contains("blog", &names[1]));
        assert!(routed(&names).contains("blog", "any") && !routed(&[]).contains("shop", &names[0]));
    }
}
