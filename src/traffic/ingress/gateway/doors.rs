//! Which listener and which rule a request belongs to. The workers read it, and nobody changes it. No I/O.
//!
//! A request has one listener: the one on its port with the narrowest name for its host. There the narrowest name that a
//! route has for it is tried first. Nothing that fits by a wildcard reaches into a host of another namespace.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::traffic::hosts::Owners;

use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use super::spec::{Match, RouteKind};
use crate::ingress::routes::{Asked, Route};
use crate::ingress::tls::ClientCheck;

/// Its methods take a `rival`, which gives the length of the narrowest name by which a MultiClusterIngress serves a host.
/// A wider name loses to that.
#[derive(Default)]
pub struct Doors {
    pub(super) ports: Vec<Port>,
    pub(super) doors: Vec<Door>,
    pub(super) owners: Owners,
}

/// One of the process's own.
pub(super) struct Port {
    pub number: u16,
    /// The doors that name a host.
    pub named: HashMap<Arc<str>, usize>,
    /// The one that names none, and has the hosts that nobody names.
    pub open: Option<usize>,
    /// The hosts that routes bring to the others that name none.
    pub brought: HashMap<Arc<str>, usize>,
}

/// A listener that has its place on a port. One that cannot serve has no entries, and still keeps others from that place.
#[derive(Default)]
pub struct Door {
    pub(super) namespace: Arc<str>,
    pub(super) host: Arc<str>,
    /// The namespace that has shared `host` with the Gateway's.
    pub(super) sharer: Option<Box<str>>,
    pub(super) sites: HashMap<Arc<str>, Site>,
    pub(super) certificates: Vec<Arc<CertifiedKey>>,
    pub client_check: Option<Arc<ClientCheck>>,
}

pub(super) struct Site {
    pub kind: RouteKind,
    /// In the order in which they are tried.
    pub entries: Vec<Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub matcher: Arc<Match>,
    pub namespace: Arc<str>,
    /// The length of its route's own name for the site.
    pub named: u8,
    pub route: Arc<Route>,
}

pub enum Found<'a> {
    Route(&'a Arc<Route>),
    /// The connection was made for another listener.
    Misdirected,
    /// The request has a listener, and no rule there fits.
    NoRule,
    NoListener,
}

impl Doors {
    pub fn find(&self, asked: &Asked, rival: impl Fn(&str) -> usize) -> Found<'_> {
        let Asked { port, server_name, host, path, request } = *asked;
        let floor = rival(host);
        let Some(door) = self.door(port, host, floor) else { return Found::NoListener };
        if let Some(name) = server_name.filter(|name| *name != host)
            && !self.door(port, name, rival(name)).is_some_and(|greeted| std::ptr::eq(greeted, door))
        {
            return Found::Misdirected;
        }
        for name in names(host).take_while(|name| name.len() >= floor) {
            let is_exact = name.len() == host.len();
            let fits = |entry: &&Entry| {
                entry.matcher.fits(path, request)
                    && (is_exact || self.owners.obstacle(&entry.namespace, host).is_none() || self.lends(door, host))
            };
            if let Some(entry) = door.sites.get(name).and_then(|site| site.entries.iter().find(fits)) {
                return Found::Route(&entry.route);
            }
        }
        Found::NoRule
    }

    /// Whether Gateway API has the host by a narrower name than `rival`, so that wider rules must leave it alone.
    pub fn keeps(&self, host: &str, rival: usize) -> bool {
        self.owners.find(host).is_some_and(|(name, owner)| owner.is_deep && name.len() > rival)
    }

    /// Whether a door's routes may use a host whatever their namespaces, since it is the Gateway's to give.
    pub(super) fn lends(&self, door: &Door, host: &str) -> bool {
        self.owners
            .owner(host)
            .is_none_or(|owner| *owner.namespace == *door.namespace || door.sharer.as_ref() == Some(&owner.namespace))
    }

    pub fn door(&self, port: u16, host: &str, floor: usize) -> Option<&Door> {
        let port = self.ports.iter().find(|own| own.number == port)?;
        let reaches = |index: &usize| {
            let door = &self.doors[*index];
            *door.host == *host
                || door.sites.contains_key(host)
                || self.owners.obstacle(&door.namespace, host).is_none()
                // A route's wildcard, on a Gateway that is not among its guests.
                || self.owners.find(host).is_some_and(|(name, _)| door.sites.contains_key(name))
        };
        let named = names(host).find_map(|name| port.named.get(name).copied().filter(reaches));
        let index = named.or_else(|| self.open_door(port, host).filter(reaches))?;
        let door = &self.doors[index];
        let is_narrow_enough = door.host.len() >= floor
            || names(host).take_while(|name| name.len() >= floor).any(|name| door.sites.contains_key(name));
        is_narrow_enough.then_some(door)
    }

    /// Of those that name no host, the one to which a route has brought this host, or else the first.
    fn open_door(&self, port: &Port, host: &str) -> Option<usize> {
        if port.brought.is_empty() {
            return port.open;
        }
        let open = |name: &str| port.open.filter(|open| self.doors[*open].sites.contains_key(name));
        names(host).find_map(|name| open(name).or_else(|| port.brought.get(name).copied())).or(port.open)
    }
}

impl Door {
    /// The first that is valid for the name, or else the first.
    pub fn certificate(&self, name: &str) -> Option<&Arc<CertifiedKey>> {
        let is_valid = |certificate: &&Arc<CertifiedKey>| {
            let parsed = certificate.end_entity_cert().and_then(ParsedCertificate::try_from).ok();
            parsed.zip(ServerName::try_from(name).ok()).is_some_and(|(it, name)| verify_server_name(&it, &name).is_ok())
        };
        match &self.certificates[..] {
            [only] => Some(only),
            all => all.iter().find(is_valid).or(all.first()),
        }
    }
}

impl Entry {
    pub fn named(&self, named: u8) -> Self {
        Self { named, ..self.clone() }
    }
}

/// Every name that fits a host, the narrowest first.
fn names(host: &str) -> impl Iterator<Item = &str> {
    let domains = host.match_indices('.').map(|(at, _)| &host[at..]);
    std::iter::once(host).chain(domains).chain([""])
}

/// Whether every host that `narrow` stands for is one of `wide`'s.
pub(super) fn covers(wide: &str, narrow: &str) -> bool {
    wide == narrow || wide.is_empty() || (wide.starts_with('.') && narrow.ends_with(wide))
}

/// As users write it.
pub(super) fn spelled(name: &str) -> String {
    if name.starts_with('.') { format!("*{name}") } else { name.into() }
}
