//! From MultiClusterIngresses to a table, and to what each one's owner should be told.
//!
//! A fault in one never touches another's routes. A host is for its owner and the owner's guests, and among
//! those the older has a path or the certificate.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use flotilla_api::json::Json;
use flotilla_api::traffic::annotations::Options;
use flotilla_api::traffic::hosts::{self, Claimant, Owners};
use percent_encoding::percent_decode_str;
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_json::Value;

use super::{Backend, Path, Route, Table, for_host};
use crate::backends::{Group, Policy, Port, Target, Via};

/// What the table is made of, besides the ingresses.
pub trait Sources {
    fn groups(&self, target: &Target) -> Result<Vec<Group>, String>;

    fn unknown_clusters(&self, policy: &Policy) -> BTreeSet<String>;

    /// The last good certificate in a Secret, and what is wrong with it now.
    fn certificate(&self, namespace: &str, name: &str) -> (Option<Arc<CertifiedKey>>, Option<String>);

    /// A route with the defaults and the counters for `NAMESPACE/NAME`.
    fn route(&mut self, ingress: &str) -> Route;
}

#[derive(Clone)]
pub struct Report {
    pub ingress: Arc<Value>,
    /// Reasons and messages.
    pub warnings: BTreeSet<(&'static str, String)>,
    /// The clusters that get each Service's traffic.
    pub locations: BTreeMap<String, BTreeSet<String>>,
}

struct Builder<'a> {
    table: &'a mut Table,
    sources: &'a dyn Sources,
    ingress: &'a Value,
    options: Options,
    base: Route,
    report: &'a mut Report,
}

pub fn build(mut ingresses: Vec<Arc<Value>>, sources: &mut impl Sources) -> (Table, Vec<Report>) {
    ingresses.sort_by_cached_key(|ingress| {
        (ingress.text(&["metadata", "creationTimestamp"]).to_owned(), full_name(ingress))
    });
    let report = |ingress| Report { ingress, warnings: BTreeSet::new(), locations: BTreeMap::new() };
    let (mut table, mut reports) = (Table::default(), Vec::from_iter(ingresses.iter().cloned().map(report)));
    let claimants = Vec::from_iter(ingresses.iter().map(|ingress| Claimant::of(ingress)));
    let (owners, mut certifiers) = (Owners::among(&claimants), HashMap::new());
    // One with no rules is there to be the default, and so beats those that have a default besides their rules.
    let (mut sole_default, mut any_default) = (None, None);
    for ((ingress, claimant), report) in ingresses.iter().zip(&claimants).zip(&mut reports) {
        let is_its = |host: &str| owners.refusal(claimant, host).is_none();
        claimant
            .hosts
            .iter()
            .filter_map(|host| owners.refusal(claimant, host))
            .for_each(|why| report.warn("Conflict", why));
        for host in add_certificates(&mut table, ingress, is_its, sources, report) {
            certifiers.entry(key(host)).or_insert(ingress.namespace());
        }
        let (options, base) = (Options::of(ingress), sources.route(&full_name(ingress)));
        report.warnings.extend(options.warnings.iter().cloned());
        for cluster in sources.unknown_clusters(&options.policy) {
            report.warn(
                "UnknownCluster",
                format!("the weights or the standby list name {cluster}, which has not joined"),
            );
        }
        let mut builder = Builder { table: &mut table, sources: &*sources, ingress, options, base, report };
        let rules = ingress.items(&["spec", "rules"]);
        rules.iter().filter(|rule| is_its(rule.text(&["host"]))).for_each(|rule| builder.add_rule(rule));
        let may_catch_all = match rules {
            [] => is_its(""),
            _ => owners.obstacle(ingress.namespace(), "").is_none() && builder.options.may_route(""),
        };
        let default =
            may_catch_all.then(|| builder.default_route("")).flatten().map(|route| (route, ingress.namespace()));
        any_default = any_default.or(default);
        if rules.is_empty() && sole_default.is_some() {
            report.warn("Conflict", "an older MultiClusterIngress is the default back end".into());
        }
        sole_default = sole_default.or(default.filter(|_| rules.is_empty()));
    }
    let default = sole_default.or(any_default);
    table.default = default.map(|(route, _)| route);
    for (name, site) in &mut table.sites {
        // Neither the default back end nor a wider certificate reaches into another namespace's host.
        let host = if name.starts_with('.') { format!("*{name}") } else { name.clone() };
        let is_stranger = |namespace: &str| owners.obstacle(namespace, &host).is_some();
        site.default =
            site.default.or(default.filter(|(_, namespace)| !is_stranger(namespace)).map(|(route, _)| route));
        if for_host(&certifiers, name).is_some_and(|namespace| is_stranger(namespace)) {
            table.certificates.insert(name.clone(), None);
        }
        site.paths.sort_by_key(|path| Reverse((path.text.len(), path.is_exact)));
    }
    (table, reports)
}

/// The namespaces and names of the Secrets that an ingress needs.
pub fn secrets_of(ingress: &Value) -> impl Iterator<Item = (String, String)> {
    let names = ingress.items(&["spec", "tls"]).iter().map(|tls| tls.text(&["secretName"]));
    names.filter(|name| !name.is_empty()).map(|name| (ingress.namespace().into(), name.into()))
}

/// Returns the hosts that got one.
fn add_certificates<'a>(
    table: &mut Table,
    ingress: &'a Value,
    is_its: impl Fn(&str) -> bool,
    sources: &impl Sources,
    report: &mut Report,
) -> Vec<&'a str> {
    let mut certified = Vec::new();
    for tls in ingress.items(&["spec", "tls"]).iter().filter(|tls| !tls.text(&["secretName"]).is_empty()) {
        let name = tls.text(&["secretName"]);
        let (certificate, fault) = sources.certificate(ingress.namespace(), name);
        if let Some(fault) = fault {
            report.warn("CertificateUnusable", format!("Secret {name}: {fault}"));
        }
        let Some(certificate) = certificate else { continue };
        for host in hosts::secured(ingress, tls).into_iter().filter(|host| is_its(host)) {
            certified.push(host);
            if table.certificates.entry(key(host)).or_default().get_or_insert_with(|| certificate.clone()).cert
                != certificate.cert
            {
                report.warn(
                    "Conflict",
                    format!("host {host:?} already has another certificate than that in Secret {name}"),
                );
            }
        }
    }
    certified
}

impl Builder<'_> {
    fn add_rule(&mut self, rule: &Value) {
        let host = rule.text(&["host"]);
        let default = self.default_route(host);
        let mut site = self.table.sites.remove(&key(host)).unwrap_or_default();
        site.default = site.default.or(default);
        for path in rule.items(&["http", "paths"]) {
            let (written, is_exact) = (path.text(&["path"]), path["pathType"] == "Exact");
            let text =
                percent_decode_str(if is_exact { written } else { written.trim_end_matches('/') }).decode_utf8_lossy();
            match site.paths.iter().find(|known| known.text == text && known.is_exact == is_exact) {
                Some(known) => {
                    let owner = &self.table.routes[known.route].ingress;
                    self.report
                        .warn("Conflict", format!("host {host:?} with path {written:?} already belongs to {owner}"));
                }
                None => {
                    site.paths.push(Path { text: text.into(), is_exact, route: self.route(host, &path["backend"]) })
                }
            }
        }
        self.table.sites.insert(key(host), site);
    }

    fn default_route(&mut self, host: &str) -> Option<usize> {
        let ingress = self.ingress;
        ingress["spec"].get("defaultBackend").map(|backend| self.route(host, backend))
    }

    fn route(&mut self, host: &str, backend: &Value) -> usize {
        // By what it asks for, so that a Secret that is missing does not open the route to plain text.
        let entries = self.ingress.items(&["spec", "tls"]).iter();
        let secured = entries.flat_map(|tls| hosts::secured(self.ingress, tls)).map(|host| (key(host), ())).collect();
        let has_tls = !host.is_empty() && for_host(&secured, host).is_some();
        let (backend, options) = (
            self.options.may_route(host).then(|| self.backend(host, backend)).flatten().unwrap_or_default(),
            &self.options,
        );
        self.table.routes.push(Route {
            backend,
            needs_tls: options.forces_tls || (has_tls && !options.allows_plain),
            max_body: options.max_body.unwrap_or(self.base.max_body),
            connect_timeout: options.connect_timeout.unwrap_or(self.base.connect_timeout),
            timeout: options.timeout.unwrap_or(self.base.timeout),
            ..self.base.clone()
        });
        self.table.routes.len() - 1
    }

    fn backend(&mut self, host: &str, backend: &Value) -> Option<Arc<Backend>> {
        let (service, port) = (backend.text(&["service", "name"]), &backend["service"]["port"]);
        let port = Port::deserialize(port.get("number").filter(|number| **number != 0).unwrap_or(&port["name"])).ok();
        let port = port.filter(|_| !self.options.is_closed)?;
        let policy = self.options.policy.clone();
        let host = (policy.via == Via::Ingress).then(|| host.into());
        let target = Target { namespace: self.ingress.namespace().into(), service: service.into(), port, policy, host };
        let id = (self.base.ingress.clone(), target);
        if let Some(known) = self.table.backends.get(&id) {
            return Some(known.clone());
        }
        let groups = self.sources.groups(&id.1);
        let mut groups = groups.map_err(|why| self.report.warn("BackendUnusable", why)).ok()?;
        let blocked = self.ingress.items(&["status", "trafficBlockClusters"]);
        groups.retain(|group| blocked.iter().all(|cluster| *cluster != group.cluster));
        let clusters = groups.iter().map(|group| group.cluster.clone());
        self.report.locations.entry(service.into()).or_default().extend(clusters);
        let backend = Arc::new(Backend { id: Some(id.clone()), groups });
        self.table.backends.insert(id, backend.clone());
        Some(backend)
    }
}

impl Report {
    pub(super) fn warn(&mut self, reason: &'static str, message: String) {
        self.warnings.insert((reason, message));
    }
}

fn full_name(ingress: &Value) -> String {
    format!("{}/{}", ingress.namespace(), ingress.name())
}

fn key(host: &str) -> String {
    host.trim_start_matches('*').into()
}
