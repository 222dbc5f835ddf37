//! Which namespace a host belongs to: the one that had it first.
//!
//! An object's age cannot say that, since an old one can be given a new host. So the hub writes on each
//! MultiClusterIngress since when it has had each of its hosts. A host that it was refused gets no entry, and so does not
//! fall to it when the owner's object is gone for a moment.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;
use crate::time;
use crate::well_known::SYSTEM_NAMESPACE;

/// Written by the hub alone, as JSON. One that has none has had its hosts since it was made.
pub const SINCE: &str = "flotilla.io/hosts-since";
/// The namespaces that may use this one's hosts too, or `*`.
pub const SHARED_WITH: &str = "flotilla.io/share-hosts-with";

/// A MultiClusterIngress. The empty host stands for all that nobody names.
#[derive(Debug, Default, PartialEq)]
pub struct Claimant {
    pub namespace: String,
    pub hosts: BTreeSet<String>,
    pub since: BTreeMap<String, Timestamp>,
    pub guests: Vec<String>,
}

#[derive(Default)]
pub struct Owners<'a>(HashMap<&'a str, Owner<'a>>);

struct Owner<'a> {
    namespace: &'a str,
    since: Timestamp,
    guests: Vec<&'a str>,
}

impl Claimant {
    pub fn of(ingress: &Value) -> Self {
        let secured = ingress.items(&["spec", "tls"]).iter().flat_map(|tls| secured(ingress, tls));
        let hosts = BTreeSet::from_iter(routed(ingress).chain(secured).map(String::from));
        let born = time::parse(ingress.text(&["metadata", "creationTimestamp"])).unwrap_or_default();
        let mut since: BTreeMap<_, _> = match ingress.annotation(SINCE) {
            Some(text) => serde_json::from_str(text).unwrap_or_default(),
            None => hosts.iter().map(|host| (host.clone(), born)).collect(),
        };
        since.retain(|host, _| hosts.contains(host));
        let guests = super::list(ingress.annotation(SHARED_WITH).unwrap_or_default()).map(String::from).collect();
        Self { namespace: ingress.namespace().into(), hosts, since, guests }
    }
}

impl<'a> Owners<'a> {
    pub fn among(claimants: impl IntoIterator<Item = &'a Claimant>) -> Self {
        let mut claims = BTreeMap::<_, Owner>::new();
        for Claimant { namespace, since, guests, .. } in claimants {
            for (host, since) in since {
                let first = Owner { namespace, since: *since, guests: Vec::new() };
                let claim = claims.entry((&**host, &**namespace)).or_insert(first);
                claim.since = claim.since.min(*since);
                claim.guests.extend(guests.iter().map(String::as_str));
            }
        }
        let (mut claims, mut owners) = (Vec::from_iter(claims), Self::default());
        claims.sort_by_key(|(_, claim)| claim.since);
        for ((host, _), claim) in claims {
            if owners.obstacle(claim.namespace, host).is_none() {
                owners.0.entry(host).or_insert(claim);
            }
        }
        owners
    }

    /// The namespace that keeps this one from a host.
    pub fn obstacle(&self, namespace: &str, host: &str) -> Option<&'a str> {
        let owner = self.owner(host)?;
        let is_welcome = [owner.namespace, SYSTEM_NAMESPACE].contains(&namespace)
            || owner.guests.iter().any(|guest| ["*", namespace].contains(guest));
        (!is_welcome).then_some(owner.namespace)
    }

    pub fn is_owned(&self, host: &str) -> bool {
        self.owner(host).is_some()
    }

    /// Since when a namespace that gets a host now counts as having it.
    pub fn since(&self, namespace: &str, host: &str, now: Timestamp) -> Timestamp {
        self.0.get(host).filter(|owner| owner.namespace == namespace).map_or(now, |owner| owner.since)
    }

    /// Why a claimant's rules and certificate for a host are not used.
    pub fn refusal(&self, claimant: &Claimant, host: &str) -> Option<String> {
        let name = shown(host);
        match self.obstacle(&claimant.namespace, host) {
            Some(owner) => Some(format!(
                "{name} belongs to the namespace {owner}, and is not served from here until that sets {SHARED_WITH}"
            )),
            None if claimant.since.contains_key(host) => None,
            None => Some(format!(
                "{name} was another namespace's when this was written: change anything in it to claim that"
            )),
        }
    }

    fn owner(&self, host: &str) -> Option<&Owner<'a>> {
        self.0.get(host).or_else(|| self.0.get(&*format!("*{}", &host[host.find('.')?..])))
    }
}

/// Those of its rules. One with none is there for its default back end.
pub fn routed(ingress: &Value) -> impl Iterator<Item = &str> {
    let rules = ingress.items(&["spec", "rules"]);
    rules.iter().map(|rule| rule.text(&["host"])).chain(rules.is_empty().then_some(""))
}

/// An entry of `spec.tls` that names no hosts is for those of the rules.
pub fn secured<'a>(ingress: &'a Value, tls: &'a Value) -> Vec<&'a str> {
    match tls.items(&["hosts"]) {
        [] => routed(ingress).collect(),
        hosts => hosts.iter().filter_map(Value::as_str).collect(),
    }
}

pub(super) fn shown(host: &str) -> String {
    if host.is_empty() { "a rule for any host".into() } else { format!("the host {host}") }
}
