//! The table of routes, which the workers read and nobody changes: a change makes a new table. No I/O.
//!
//! A request belongs to one site: its host's, else its wildcard's, else that of the rules with no host. There the longest
//! path wins, and an Exact one beats a Prefix.

mod backend;
mod build;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustls::sign::CertifiedKey;

pub use self::backend::{Backend, BackendId};
pub use self::build::{Report, Sources, build, secrets_of};
use super::Settings;
use super::metrics::Counts;

#[derive(Default)]
pub struct Table {
    pub routes: Vec<Route>,
    pub backends: HashMap<BackendId, Arc<Backend>>,
    sites: Hosts<Site>,
    /// For a host that has no site.
    default: Option<usize>,
    /// `None` keeps another namespace's wider certificate from a host.
    certificates: Hosts<Option<Arc<CertifiedKey>>>,
}

#[derive(Clone)]
pub struct Route {
    /// `NAMESPACE/NAME`.
    pub ingress: Arc<str>,
    pub backend: Arc<Backend>,
    pub counts: Arc<Counts>,
    pub needs_tls: bool,
    pub max_body: u64,
    pub connect_timeout: Duration,
    /// The longest time with no progress.
    pub timeout: Duration,
}

/// A wildcard is kept without its `*`, and `""` stands for any host.
type Hosts<T> = HashMap<String, T>;

#[derive(Default)]
struct Site {
    /// In the order in which they are tried.
    paths: Vec<Path>,
    default: Option<usize>,
}

struct Path {
    /// A prefix has no slash at its end.
    text: String,
    is_exact: bool,
    route: usize,
}

impl Table {
    /// The index of the route.
    pub fn find(&self, host: &str, path: &str) -> Option<usize> {
        let Some(site) = for_host(&self.sites, host) else { return self.default };
        let fits = |known: &&Path| {
            path.strip_prefix(&known.text)
                .is_some_and(|rest| rest.is_empty() || (!known.is_exact && rest.starts_with('/')))
        };
        site.paths.iter().find(fits).map(|path| path.route).or(site.default)
    }

    pub fn certificate(&self, host: &str) -> Option<Arc<CertifiedKey>> {
        for_host(&self.certificates, host)?.clone()
    }
}

/// A wildcard stands for one label.
fn for_host<'a, T>(hosts: &'a Hosts<T>, host: &str) -> Option<&'a T> {
    hosts.get(host).or_else(|| hosts.get(&host[host.find('.')?..])).or_else(|| hosts.get(""))
}

impl Route {
    /// With no endpoints.
    pub fn new(ingress: Arc<str>, counts: Arc<Counts>, settings: &Settings) -> Self {
        Self {
            ingress,
            backend: Arc::default(),
            counts,
            needs_tls: false,
            max_body: u64::MAX,
            connect_timeout: settings.connect_timeout,
            timeout: settings.timeout,
        }
    }
}

#[cfg(test)]
mod tests;
