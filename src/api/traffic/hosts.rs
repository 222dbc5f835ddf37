//! Which namespace a host belongs to: the one that had it first.
//!
//! An object's age cannot say that, since an old one can be given a new host. So the hub writes on each
//! MultiClusterIngress, Gateway and route since when it has had each of its hosts. A host that it was refused gets no
//! entry, and so does not fall to it when the owner's object is gone for a moment.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;
use crate::time;
use crate::well_known::SYSTEM_NAMESPACE;

/// Written by the hub alone, as JSON. A MultiClusterIngress that has none has had its hosts since it was made.
pub const SINCE: &str = "flotilla.io/hosts-since";
/// The namespaces that may use this one's hosts too, or `*`.
pub const SHARED_WITH: &str = "flotilla.io/share-hosts-with";

/// An object that names hosts. The empty host stands for all that nobody names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claimant {
    pub namespace: String,
    pub hosts: BTreeSet<String>,
    pub since: BTreeMap<String, Timestamp>,
    pub guests: Vec<String>,
    /// Whether its wildcards stand for any number of labels, as in Gateway API, and not for one.
    pub is_deep: bool,
}

/// One host that the hub has granted to a claimant.
pub struct Claim<'a> {
    pub host: &'a str,
    pub namespace: &'a str,
    pub since: Timestamp,
    pub guests: &'a [String],
    pub is_deep: bool,
}

/// A wildcard is kept without its `*`, so that a request's host is looked up with no copy.
#[derive(Default)]
pub struct Owners(HashMap<Box<str>, Owner>);

pub struct Owner {
    pub namespace: Box<str>,
    pub is_deep: bool,
    since: Timestamp,
    /// Since when it `is_deep`, if it is.
    deep_since: Timestamp,
    guests: Box<[String]>,
}

impl Claimant {
    /// Of a MultiClusterIngress.
    pub fn of(ingress: &Value) -> Self {
        let secured = ingress.items(&["spec", "tls"]).iter().flat_map(|tls| secured(ingress, tls));
        let mut claimant = Self::naming(ingress, routed(ingress).chain(secured));
        if ingress.annotation(SINCE).is_none() {
            let born = time::parse(ingress.text(&["metadata", "creationTimestamp"])).unwrap_or_default();
            claimant.since = claimant.hosts.iter().map(|host| (host.clone(), born)).collect();
        }
        claimant
    }

    pub(super) fn naming<'a>(object: &Value, hosts: impl Iterator<Item = &'a str>) -> Self {
        let hosts = BTreeSet::from_iter(hosts.map(String::from));
        let mut since: BTreeMap<_, _> =
            object.annotation(SINCE).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        since.retain(|host, _| hosts.contains(host));
        let guests = super::list(object.annotation(SHARED_WITH).unwrap_or_default()).map(String::from).collect();
        Self { namespace: object.namespace().into(), hosts, since, guests, is_deep: false }
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let Self { namespace, guests, is_deep, .. } = self;
        self.since.iter().map(|(host, since)| Claim { host, namespace, since: *since, guests, is_deep: *is_deep })
    }
}

impl Owners {
    pub fn among<'a>(claimants: impl IntoIterator<Item = &'a Claimant>) -> Self {
        Self::of(claimants.into_iter().flat_map(Claimant::claims))
    }

    pub fn of<'a>(claims: impl IntoIterator<Item = Claim<'a>>) -> Self {
        let mut claims = Vec::from_iter(claims.into_iter().map(|it| Claim { host: host_key(it.host), ..it }));
        claims.sort_unstable_by_key(|claim| (claim.host, claim.namespace, claim.since));
        let mut steps = Vec::new();
        for same in claims.chunk_by(|a, b| (a.host, a.namespace) == (b.host, b.namespace)) {
            steps.push((&same[0], same));
            // Depth has a date of its own, so that it takes none of the hosts that others got in between.
            let first_deep = same.iter().find(|claim| claim.is_deep).filter(|_| !same[0].is_deep);
            steps.extend(first_deep.map(|claim| (claim, same)));
        }
        steps.sort_by_key(|(claim, _)| claim.since);
        let mut owners = Self(HashMap::with_capacity(steps.len()));
        for (&Claim { host, namespace, since, is_deep, .. }, same) in steps {
            if owners.obstacle(namespace, host).is_none() {
                // To share a wildcard is not to give up the hosts that guests name under it.
                let sharer = owners.owner(host).filter(|it| *it.namespace != *namespace && it.welcomes(namespace));
                let sharer = sharer.map(|owner| owner.namespace.to_string());
                let owner = owners.0.entry(host.into()).or_insert_with(|| Owner {
                    namespace: namespace.into(),
                    is_deep: false,
                    since,
                    deep_since: since,
                    guests: same.iter().flat_map(|claim| claim.guests).cloned().chain(sharer).collect(),
                });
                if is_deep && *owner.namespace == *namespace {
                    owner.is_deep = true;
                    owner.deep_since = since;
                }
            }
        }
        owners
    }

    /// The namespace that keeps this one from a host.
    pub fn obstacle(&self, namespace: &str, host: &str) -> Option<&str> {
        let owner = self.owner(host).filter(|owner| namespace != SYSTEM_NAMESPACE && !owner.welcomes(namespace))?;
        Some(&owner.namespace)
    }

    pub fn is_owned(&self, host: &str) -> bool {
        self.owner(host).is_some()
    }

    /// Since when a namespace that gets a host now counts as having it.
    pub fn since(&self, namespace: &str, host: &str, is_deep: bool, now: Timestamp) -> Timestamp {
        match self.0.get(host_key(host)).filter(|owner| *owner.namespace == *namespace) {
            Some(owner) if !is_deep || !host.starts_with('*') => owner.since,
            Some(owner) if owner.is_deep => owner.deep_since,
            _ => now,
        }
    }

    /// Why a claimant's rules and certificate for a host are not used.
    pub fn refusal(&self, claimant: &Claimant, host: &str) -> Option<String> {
        self.refusal_to(&claimant.namespace, host, claimant.since.contains_key(host))
    }

    /// The same, for one of which it is known whether the hub has granted it the host.
    pub fn refusal_to(&self, namespace: &str, host: &str, is_granted: bool) -> Option<String> {
        match self.obstacle(namespace, host) {
            Some(owner) => Some(format!(
                "{} belongs to the namespace {owner}, and is not served from here until that sets {SHARED_WITH}",
                shown(host)
            )),
            None if is_granted => None,
            None => Some(format!(
                "{} was another namespace's when this was written: change anything in it to claim that",
                shown(host)
            )),
        }
    }

    pub fn owner(&self, host: &str) -> Option<&Owner> {
        self.find(host).map(|(_, owner)| owner)
    }

    /// With the name by which it has the host.
    pub fn find(&self, host: &str) -> Option<(&str, &Owner)> {
        let entry = |name| self.0.get_key_value(name).map(|(name, owner)| (&**name, owner));
        entry(host).or_else(|| {
            let mut domains = host.match_indices('.').map(|(at, _)| &host[at..]).enumerate();
            domains.find_map(|(depth, domain)| entry(domain).filter(|(_, owner)| depth == 0 || owner.is_deep))
        })
    }
}

impl Owner {
    /// By its own word. The system's right to every host is not that, and cannot be passed on.
    pub fn welcomes(&self, namespace: &str) -> bool {
        *self.namespace == *namespace || self.guests.iter().any(|guest| guest == "*" || guest == namespace)
    }
}

/// A wildcard is kept without its `*`, and `""` stands for any host. So of two that fit a host, the longer is narrower.
pub fn host_key(host: &str) -> &str {
    host.trim_start_matches('*')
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_that_becomes_deep_takes_no_host_that_another_got_before_that() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let claim =
            |host, namespace, second, is_deep| Claim { host, namespace, since: at(second), guests: &[], is_deep };
        let before = || {
            [
                claim("*.example.com", "a", 1, false),
                claim("example.com", "a", 1, false),
                claim("api.eu.example.com", "b", 2, false),
            ]
        };
        let owners = Owners::of(before());
        assert_eq!(owners.since("a", "*.example.com", true, at(3)), at(3));
        assert_eq!(owners.since("a", "example.com", true, at(3)), at(1));

        let later = [claim("*.example.com", "a", 3, true), claim("web.eu.example.com", "b", 4, false)];
        let owners = Owners::of(before().into_iter().chain(later));
        assert_eq!(owners.obstacle("b", "api.eu.example.com"), None);
        assert_eq!(owners.obstacle("b", "web.eu.example.com"), Some("a"));
        assert_eq!([false, true].map(|is_deep| owners.since("a", "*.example.com", is_deep, at(5))), [at(1), at(3)]);
    }
}
