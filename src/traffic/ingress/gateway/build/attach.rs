//! Puts a route on the listeners that it asks for and that let it in, under the hosts that it may have there.

use std::cmp::Reverse;
use std::sync::Arc;

use super::compile::{Compiled, Compiler};
use super::listeners::{Place, Plan};
use crate::compact::Shared;
use crate::ingress::gateway::doors::{Doors, Site, covers, spelled};
use crate::ingress::gateway::spec::{Fault, Listener, Parent, RouteSpec};
use crate::ingress::gateway::status::Entry;

pub struct Attacher<'a, 'b> {
    pub compiler: Compiler<'a>,
    pub doors: Doors,
    pub plans: &'b mut [Plan],
}

/// A host that a route and a listener have in common.
struct Common {
    host: Arc<str>,
    /// The length of the route's own name for it.
    named: u8,
    is_granted: bool,
}

/// How far a route has got with a parent's listeners.
#[derive(Default)]
struct Progress {
    is_selected: bool,
    is_admitted: bool,
    is_attached: bool,
    /// Why a host is not served.
    refusal: Option<Fault>,
}

impl Attacher<'_, '_> {
    /// Routes must come in the order of precedence. Gives an entry for each parent that is ours.
    pub fn attach(&mut self, compiled: &mut Compiled) -> Arc<[Entry]> {
        static ENTRIES: Shared<[Entry]> = Shared::new();
        let (route, world) = (compiled.spec.clone(), self.compiler.world);
        let (invalid, dropped) = route.faults();
        // Two references may lead to one listener.
        let mut joined = Vec::new();
        let mut entries = Vec::with_capacity(route.parents.len());
        for parent in &*route.parents {
            let Some(at) = world.gateway_of(parent) else { continue };
            let (gateway, mut progress) = (&world.objects.gateways[at], Progress::default());
            for (own, listener) in gateway.listeners.iter().enumerate().filter(|(_, it)| parent.selects(it)) {
                progress.is_selected = true;
                if !world.admits(gateway, listener, &route) {
                    continue;
                }
                progress.is_admitted = true;
                if joined.contains(&(at, own)) {
                    progress.is_attached = true;
                } else if self.join(compiled, (at, own), &mut progress.refusal) {
                    progress.is_attached = true;
                    joined.push((at, own));
                    self.plans[at].verdict.listeners[own].attached += usize::from(invalid.is_none());
                }
            }
            let refused = progress.fault(parent).or(invalid.clone());
            let lost =
                progress.refusal.map(|it| Fault::unsupported(format!("Dropped Rules for a host: {}", it.message)));
            let dropped = dropped.clone().or(lost).filter(|_| refused.is_none());
            entries.push(Entry { parent: parent.clone(), refused, unresolved: compiled.unresolved.clone(), dropped });
        }
        ENTRIES.get(entries)
    }

    /// Says whether the listener has taken any of its hosts.
    fn join(&mut self, compiled: &mut Compiled, (at, own): (usize, usize), refusal: &mut Option<Fault>) -> bool {
        let (route, plan) = (compiled.spec.clone(), &self.plans[at]);
        let listener = &plan.verdict.spec.listeners[own];
        let Some(place) = plan.places[own] else { return !common(&route, listener).is_empty() };
        let mut has_any = false;
        for common in common(&route, listener) {
            if let Err(fault) = self.doors.may_serve(&route, &common, place, plan) {
                refusal.get_or_insert(fault);
                continue;
            }
            has_any = true;
            let port = &mut self.doors.ports[place.port];
            if listener.host.is_empty() && port.open != Some(place.door) {
                port.brought.insert(common.host.clone(), place.door);
            }
            let entries = compiled.entries(&mut self.compiler, listener, &plan.client);
            let new = || Site { kind: route.kind, entries: Vec::with_capacity(entries.len()) };
            let site = self.doors.doors[place.door].sites.entry(common.host).or_insert_with(new);
            if place.is_served {
                site.entries.extend(entries.iter().map(|entry| entry.named(common.named)));
            }
        }
        has_any
    }

    pub fn finish(mut self) -> Doors {
        for place in self.plans.iter().flat_map(|plan| plan.places.iter().flatten()).filter(|it| !it.is_served) {
            self.doors.doors[place.door].certificates.clear();
        }
        for site in self.doors.doors.iter_mut().flat_map(|door| door.sites.values_mut()) {
            // The sort is stable, so among equals the oldest route and its first rule stay first.
            site.entries.sort_by_key(|entry| Reverse((entry.named, entry.matcher.precedence())));
        }
        self.doors
    }
}

impl Doors {
    fn may_serve(&self, route: &RouteSpec, common: &Common, place: Place, plan: &Plan) -> Result<(), Fault> {
        let (door, port, host) = (&self.doors[place.door], &self.ports[place.port], &*common.host);
        let refuse = |why: &str| Err(Fault::new("NotAllowedByListeners", why));
        let namespace = &route.meta.name.namespace;
        if host.is_empty() && port.open != Some(place.door) {
            return refuse("another Gateway or MultiClusterIngress has the hosts that nobody names: add hostnames");
        }
        let is_its = (common.is_granted || !door.host.is_empty()) && self.owners.obstacle(namespace, host).is_none();
        let is_lent = || {
            let mut placed = plan.places.iter().flatten().map(|place| &self.doors[place.door].host);
            self.lends(door, host) && placed.any(|own| !own.is_empty() && covers(own, host))
        };
        if !(is_its || host.is_empty() || is_lent()) {
            if door.host.is_empty() && !route.has_record {
                return Err(Fault::new("Pending", "the hub has yet to record its hosts"));
            }
            return refuse(&self.owners.refusal_to(namespace, &spelled(host), false).unwrap_or_default());
        }
        let open = port.open.filter(|open| self.doors[*open].sites.contains_key(host));
        if door.host.is_empty() && open.or(port.brought.get(host).copied()).is_some_and(|it| it != place.door) {
            return refuse(&format!("the host {} is served by another Gateway on that port", spelled(host)));
        }
        match door.sites.get(host).filter(|site| site.kind != route.kind) {
            Some(site) => refuse(&format!("an older {} has the same hostname on the listener", site.kind.name())),
            None => Ok(()),
        }
    }
}

impl Progress {
    fn fault(&self, parent: &Parent) -> Option<Fault> {
        let (reason, why) = match self {
            Self { is_attached: true, .. } => return None,
            Self { refusal: Some(fault), .. } => return Some(fault.clone()),
            Self { is_admitted: true, .. } => ("NoMatchingListenerHostname", "has any of the route's hostnames"),
            Self { is_selected: true, .. } => ("NotAllowedByListeners", "allows this kind from this namespace"),
            _ => ("NoMatchingParent", "has that sectionName and port"),
        };
        Some(Fault::new(reason, format!("no listener of {} {why}", parent.gateway)))
    }
}

fn common(route: &RouteSpec, listener: &Listener) -> Vec<Common> {
    if route.hosts.is_empty() {
        return vec![Common { host: listener.host.clone(), named: 0, is_granted: false }];
    }
    let narrower = |(own, since): &(Arc<str>, Option<_>)| {
        let host =
            if covers(&listener.host, own) { own } else { covers(own, &listener.host).then_some(&listener.host)? };
        Some(Common { host: host.clone(), named: own.len().try_into().unwrap_or(u8::MAX), is_granted: since.is_some() })
    };
    route.hosts.iter().filter_map(narrower).collect()
}
