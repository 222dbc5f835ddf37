//! The table of routes, which the workers read and nobody changes: a change makes a new table. No I/O.
//!
//! An object is read once into a `Spec`, and compiled into routes when it or a Secret of its changes. Only the sorting of
//! those into a table is done anew for all.
//!
//! A request belongs to one site: its host's, else its wildcard's, else that of the rules with no host. There the longest
//! path wins, and an Exact one beats a Prefix. Gateways are asked first, unless they have the host by a wider name.

mod assemble;
mod compile;
mod route;
mod spec;
mod stock;

use std::collections::HashMap;
use std::sync::Arc;

use http::StatusCode;
use rustls::sign::CertifiedKey;

pub use self::assemble::{Report, assemble};
pub use self::compile::Compiled;
pub use self::route::{Asides, Choice, Hop, Matched, Mirror, Owner, Plain, Protocol, Route};
pub use self::spec::{Ingress, Spec};
pub use self::stock::Stock;
use super::gateway::{Door, Doors, Found};
use super::message::{Refusal, Request};
use super::tls::ClientCheck;

const MISDIRECTED: Refusal =
    Refusal::new(StatusCode::MISDIRECTED_REQUEST, "this connection was made for another host: connect anew");

#[derive(Default)]
pub struct Table {
    /// Every route, for the metrics.
    pub routes: Vec<Arc<Route>>,
    sites: Hosts<Site>,
    /// For a host that has no site.
    default: Option<Arc<Route>>,
    /// `None` keeps another namespace's wider certificate from a host.
    certificates: Hosts<Option<Arc<CertifiedKey>>>,
    has_client_checks: bool,
    /// `None` if there is no Gateway.
    doors: Option<Doors>,
}

/// What a route is found by.
pub struct Asked<'a> {
    /// The one that the process listens on.
    pub port: u16,
    /// `None` without TLS, and empty without SNI.
    pub server_name: Option<&'a str>,
    /// These two as [`Request::host`] and [`Request::path`] give them.
    pub host: &'a str,
    pub path: &'a str,
    pub request: &'a Request<'a>,
}

/// A wildcard is kept without its `*`, and `""` stands for any host.
type Hosts<T> = HashMap<Arc<str>, T>;

#[derive(Default)]
struct Site {
    /// Sorted by their texts, and then by their kinds.
    paths: Vec<Path>,
    /// How many at the end of `paths` are patterns. Those are sorted by length, the longest first.
    patterns: usize,
    default: Option<Arc<Route>>,
    client_check: Option<Arc<ClientCheck>>,
}

#[derive(Clone)]
struct Path {
    /// A prefix has no slash at its end.
    text: Arc<str>,
    kind: PathKind,
    route: Arc<Route>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum PathKind {
    Exact,
    Prefix,
    Pattern,
}

impl Table {
    pub fn add(&mut self, doors: Doors, routes: Vec<Arc<Route>>) {
        self.doors = Some(doors);
        self.routes.extend(routes);
    }

    pub fn find(&self, asked: &Asked) -> Result<&Arc<Route>, Refusal> {
        if let Some(doors) = &self.doors {
            match doors.find(asked, |host| name_length(&self.sites, host)) {
                Found::Route(route) => return Ok(route),
                Found::Misdirected => return Err(MISDIRECTED),
                // The listener's terms have taken the place of the site's check of clients.
                Found::NoRule if self.site_check(asked.host).is_some() => return Err(Refusal::NO_ROUTE),
                _ if doors.keeps(asked.host, name_length(&self.sites, asked.host)) => return Err(Refusal::NO_ROUTE),
                Found::NoRule | Found::NoListener => {}
            }
        }
        let found = match for_host(&self.sites, asked.host) {
            Some(site) => site.find(asked.path).or(site.default.as_ref()),
            None => self.default.as_ref(),
        };
        found.ok_or(Refusal::NO_ROUTE)
    }

    pub fn certificate(&self, port: u16, host: &str) -> Option<Arc<CertifiedKey>> {
        if let Some(own) = self.door(port, host).and_then(|door| door.certificate(host)) {
            return Some(own.clone());
        }
        let is_kept = self.doors.as_ref().is_some_and(|doors| doors.keeps(host, name_length(&self.sites, host)));
        for_host(&self.certificates, host).filter(|_| !is_kept)?.clone()
    }

    pub fn redirects_plain(&self, route: &Route, host: &str) -> bool {
        // A certificate for any host is seldom valid for this one.
        let named = || self.certificates.get(host).or_else(|| self.certificates.get(&host[host.find('.')?..]));
        match route.plain {
            Plain::ServedWithNoCertificate => !host.is_empty() && named().is_some_and(Option::is_some),
            plain => plain == Plain::Redirected,
        }
    }

    /// For the name in a handshake, and again for the host of each request.
    pub fn client_check(&self, port: u16, host: &str) -> Option<&Arc<ClientCheck>> {
        self.door(port, host).map_or_else(|| self.site_check(host), |door| door.client_check.as_ref())
    }

    fn door(&self, port: u16, host: &str) -> Option<&Door> {
        self.doors.as_ref()?.door(port, host, name_length(&self.sites, host))
    }

    fn site_check(&self, host: &str) -> Option<&Arc<ClientCheck>> {
        self.has_client_checks.then(|| for_host(&self.sites, host)?.client_check.as_ref())?
    }
}

impl Site {
    fn find(&self, path: &str) -> Option<&Arc<Route>> {
        let (plain, patterns) = self.paths.split_at(self.paths.len() - self.patterns);
        let look_up = |text: &str, kind| {
            plain.binary_search_by(|known| (&*known.text, known.kind).cmp(&(text, kind))).ok().map(|at| &plain[at])
        };
        if let Some(exact) = look_up(path, PathKind::Exact) {
            return Some(&exact.route);
        }
        let mut ends = std::iter::once(path.len()).chain(path.rmatch_indices('/').map(|(at, _)| at));
        let prefix = ends.find_map(|end| look_up(&path[..end], PathKind::Prefix));
        let mut longer = patterns.iter().take_while(|it| prefix.is_none_or(|prefix| it.text.len() > prefix.text.len()));
        let fits = |known: &&Path| matches!(&known.route.matched, Matched::Pattern(pattern) if pattern.is_match(path));
        longer.find(fits).or(prefix).map(|found| &found.route)
    }
}

/// A wildcard stands for one label.
fn for_host<'a, T>(hosts: &'a Hosts<T>, host: &str) -> Option<&'a T> {
    hosts.get(host).or_else(|| hosts.get(&host[host.find('.')?..])).or_else(|| hosts.get(""))
}

/// Of the name that [`for_host`] goes by. The longer of two is the narrower.
fn name_length<T>(hosts: &Hosts<T>, host: &str) -> usize {
    let names = [Some(host), host.find('.').map(|at| &host[at..])];
    names.into_iter().flatten().find(|name| hosts.contains_key(*name)).map_or(0, str::len)
}

#[cfg(test)]
mod tests;
