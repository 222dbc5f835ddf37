//! HTTPRoutes and GRPCRoutes, with the standard's defaults. There may be thousands, so what is rare is boxed.

use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::traffic::gateway;
use flotilla_api::traffic::hosts::{Claim, Claimant, SINCE, host_key};
use flotilla_api::traffic::{Policy, VIA, Via};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::filters::Filters;
use super::{BackendRef, Fault, Listener, Match, Meta, Name, name_near};
use crate::compact::Shared;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RouteKind {
    Http,
    Grpc,
}

#[derive(PartialEq)]
pub struct RouteSpec {
    pub meta: Meta,
    pub kind: RouteKind,
    /// Those that are Gateways.
    pub parents: Arc<[Parent]>,
    /// Each with the time at which the hub granted it, if it has.
    pub hosts: Box<[(Arc<str>, Option<Timestamp>)]>,
    pub has_record: bool,
    guests: Box<[String]>,
    pub policy: Option<Box<Policy>>,
    pub rules: Box<[Rule]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parent {
    pub gateway: Name,
    /// A status repeats a reference as it was written.
    pub names_namespace: bool,
    pub section: Option<Box<str>>,
    pub port: Option<u16>,
}

#[derive(PartialEq)]
pub struct Rule {
    /// Those that can be read.
    pub matches: Box<[Arc<Match>]>,
    /// The requests that fit a rule with a fault are refused. They must not fall to a wider rule that lacks its filters.
    pub action: Result<Action, Fault>,
}

#[derive(PartialEq)]
pub struct Action {
    pub backends: Box<[BackendRef]>,
    pub filters: Option<Box<Filters>>,
}

/// What `RouteSpec::read` knows of. No Gateway of ours is a default one, so `useDefaultGateways` rightly does nothing.
const FIELDS: [&str; 4] = ["parentRefs", "hostnames", "rules", "useDefaultGateways"];

impl RouteKind {
    pub const ALL: [Self; 2] = [Self::Http, Self::Grpc];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTPRoute",
            Self::Grpc => "GRPCRoute",
        }
    }
}

impl RouteSpec {
    pub fn read(kind: RouteKind, route: &Value) -> Self {
        static PARENTS: Shared<[Parent]> = Shared::new();
        let (meta, claimant) = (Meta::of(route), Claimant::of_route(route));
        let namespace = &meta.name.namespace;
        let policy = match route["spec"].as_object().and_then(|it| it.keys().find(|it| !FIELDS.contains(&&***it))) {
            Some(field) => Err(format!("the route's field {field} is not supported")),
            None => policy(route),
        };
        let rules = match route["spec"]["rules"].as_array() {
            Some(rules) => &rules[..],
            None if kind == RouteKind::Http => &[Value::Null],
            None => &[],
        };
        let rule = |written| {
            let mut rule = Rule::read(kind, written, namespace);
            if let Err(why) = &policy {
                rule.action = Err(Fault::unsupported(why));
            }
            rule
        };
        let parents = route.items(&["spec", "parentRefs"]).iter().filter_map(|it| Parent::read(it, namespace));
        Self {
            kind,
            parents: PARENTS.get(Vec::from_iter(parents)),
            hosts: claimant
                .hosts
                .iter()
                .map(|host| (host_key(host).into(), claimant.since.get(host).copied()))
                .collect(),
            has_record: route.annotation(SINCE).is_some(),
            guests: claimant.guests.into(),
            rules: rules.iter().map(rule).collect(),
            policy: policy.ok().filter(|policy| *policy != Policy::default()).map(Box::new),
            meta,
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.rules.iter().flat_map(|rule| &rule.action)
    }

    /// Those of its mirrors too.
    pub fn backends(&self) -> impl Iterator<Item = &BackendRef> {
        self.actions().flat_map(|Action { backends, filters }| {
            backends.iter().chain(filters.iter().flat_map(|filters| &filters.mirrors).map(|(backend, _)| backend))
        })
    }

    /// Why none of its rules is valid, or else why some are not.
    pub fn faults(&self) -> (Option<Fault>, Option<Fault>) {
        let faults = || self.rules.iter().enumerate().filter_map(|(at, rule)| Some((at, rule.action.as_ref().err()?)));
        let Some((_, first)) = faults().next() else { return (None, None) };
        let listed = Vec::from_iter(faults().map(|(at, fault)| format!("rules[{at}]: {}", fault.message))).join("; ");
        match self.actions().next() {
            None => (Some(Fault::new(first.reason, listed)), None),
            Some(_) => {
                (None, Some(Fault::unsupported(format!("Dropped Rules, whose requests get an error: {listed}"))))
            }
        }
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let (namespace, guests) = (&*self.meta.name.namespace, &*self.guests);
        let granted = self.hosts.iter().filter_map(|(host, since)| Some((&**host, (*since)?)));
        granted.map(move |(host, since)| Claim { host, namespace, since, guests, is_deep: true })
    }
}

fn policy(route: &Value) -> Result<Policy, String> {
    let mut policy = Policy::default();
    for (key, value) in route["metadata"]["annotations"].as_object().into_iter().flatten() {
        policy.read(key, value.as_str().unwrap_or_default()).map_err(|why| format!("{key} {why}"))?;
    }
    // A filter could ask a member's own ingress for any host, past its Cluster's list.
    if policy.via == Via::Ingress {
        return Err(format!("on a route, {VIA} must be Pods, NodePort or LoadBalancer"));
    }
    Ok(policy)
}

impl Parent {
    pub fn read(reference: &Value, own_namespace: &Arc<str>) -> Option<Self> {
        let (namespace, name) = gateway::parent(reference, own_namespace)?;
        Some(Self {
            gateway: name_near(own_namespace, namespace, name),
            names_namespace: reference["namespace"].is_string(),
            section: reference["sectionName"].as_str().map(Into::into),
            port: reference.get("port").map(|port| u16::deserialize(port).unwrap_or_default()),
        })
    }

    pub fn selects(&self, listener: &Listener) -> bool {
        self.section.as_ref().is_none_or(|name| **name == listener.name)
            && self.port.is_none_or(|it| it == listener.port)
    }
}

impl Rule {
    fn read(kind: RouteKind, rule: &Value, namespace: &Arc<str>) -> Self {
        let (mut matches, mut fault) = (Vec::new(), None);
        for written in rule.items(&["matches"]) {
            match Match::read(kind, written) {
                Ok(matcher) => matches.push(matcher.into_shared()),
                Err(why) => fault = Some(Fault::unsupported(why)),
            }
        }
        if rule.items(&["matches"]).is_empty() {
            matches.push(Match::default().into_shared());
        }
        let action = fault.map_or_else(|| Action::read(kind, rule, namespace, &matches), Err);
        Self { matches: matches.into(), action }
    }
}

impl Action {
    fn read(kind: RouteKind, rule: &Value, namespace: &Arc<str>, matches: &[Arc<Match>]) -> Result<Self, Fault> {
        let backend = |written: &Value| {
            let filters = Filters::of_backend(kind, written.items(&["filters"]), namespace)?;
            Ok(BackendRef { filters, ..BackendRef::read(written, namespace)? })
        };
        let backends = rule.items(&["backendRefs"]).iter().map(backend).collect::<Result<Box<[_]>, Fault>>()?;
        let filters = Filters::of_rule(kind, rule, namespace)?;
        let mut all = backends.iter().flat_map(|backend| &backend.filters).chain(&filters);
        if all.any(|filters| filters.replaces_prefix()) && matches.iter().any(|it| it.prefix().is_none()) {
            return Err(Fault::unsupported("ReplacePrefixMatch needs a match of the type PathPrefix"));
        }
        if filters.as_ref().is_some_and(|filters| filters.rules.redirect.is_some()) && !backends.is_empty() {
            return Err(Fault::new("IncompatibleFilters", "a rule with a RequestRedirect must have no backendRefs"));
        }
        Ok(Self { backends, filters })
    }
}
