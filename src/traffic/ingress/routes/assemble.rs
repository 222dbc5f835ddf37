//! Sorts the routes of all MultiClusterIngresses into a table, and says what each one's owner should be told of that.
//!
//! A fault in one never touches another's routes. A host is for its owner and the owner's guests, and among
//! those the older has a path or the certificate.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use flotilla_api::traffic::hosts::{Owners, host_key};

use super::{Compiled, Hosts, Path, PathKind, Route, Site, Table, for_host};

const TWO_CHECKS: &str = "its host checks the certificates of clients in another way than it asks for";

#[derive(Clone)]
pub struct Report {
    pub compiled: Arc<Compiled>,
    pub conflicts: Vec<String>,
}

/// A default back end, and whose it is.
type CatchAll<'a> = Option<(&'a Arc<Route>, &'a str)>;

struct Assembly<'a> {
    table: Table,
    owners: &'a Owners,
    /// The namespace that each certificate comes from.
    certifiers: Hosts<&'a str>,
    /// The hosts under `tls`, which need not have rules.
    secured: Vec<&'a Arc<str>>,
    /// One with no rules is there to be the default, and so beats those that have a default besides their rules.
    sole_default: CatchAll<'a>,
    any_default: CatchAll<'a>,
    /// By their owners' names.
    conflicts: HashMap<String, Vec<String>>,
}

/// `owners` is among these, and whatever else claims hosts.
pub fn assemble(mut ingresses: Vec<&Arc<Compiled>>, owners: &Owners) -> (Table, Vec<Report>) {
    ingresses.sort_by_cached_key(|it| (it.spec.created, it.spec.namespace(), &*it.spec.name));
    let table = Table { sites: Hosts::with_capacity(ingresses.len()), ..Table::default() };
    let (certifiers, conflicts) = (Hosts::new(), HashMap::new());
    let mut assembly =
        Assembly { table, owners, certifiers, secured: Vec::new(), sole_default: None, any_default: None, conflicts };
    let reports = ingresses.into_iter().map(|it| Report { conflicts: assembly.add(it), compiled: it.clone() });
    let mut reports = Vec::from_iter(reports);
    assembly.finish();
    if !assembly.conflicts.is_empty() {
        for Report { compiled, conflicts } in &mut reports {
            let name = format!("{}/{}", compiled.spec.namespace(), compiled.spec.name);
            conflicts.extend(assembly.conflicts.remove(&name).unwrap_or_default());
        }
    }
    (assembly.table, reports)
}

impl<'a> Assembly<'a> {
    /// Returns the conflicts that show at once.
    fn add(&mut self, compiled: &'a Compiled) -> Vec<String> {
        let (spec, owners) = (&*compiled.spec, self.owners);
        let (refused, mut conflicts): (Vec<_>, Vec<_>) = spec.refusals(owners).unzip();
        let is_its = |host: &str| !refused.contains(&host);

        self.secured.extend(spec.tls.iter().flat_map(|tls| &tls.hosts).filter(|host| !host.is_empty() && is_its(host)));
        for (tls, certificate) in spec.tls.iter().zip(&compiled.certificates) {
            let Some(certificate) = certificate else { continue };
            for host in tls.hosts.iter().filter(|host| is_its(host)) {
                self.certifiers.entry(key(host)).or_insert(spec.namespace());
                let first = self.table.certificates.entry(key(host)).or_default().get_or_insert(certificate.clone());
                if !Arc::ptr_eq(first, certificate) && first.cert != certificate.cert {
                    let secret = &tls.secret;
                    conflicts
                        .push(format!("host {host:?} already has another certificate than that in Secret {secret}"));
                }
            }
        }
        for (host, rule) in
            spec.rules.iter().map(|rule| &rule.host).zip(&compiled.rules).filter(|(host, _)| is_its(host))
        {
            let new = || Site { paths: Vec::with_capacity(rule.paths.len()), ..Site::default() };
            let site = self.table.sites.entry(key(host)).or_insert_with(new);
            let own = compiled.client_check.as_ref();
            // Either one's CA alone would let the wrong clients into the other's routes.
            let differs = own.is_some_and(|own| site.client_check.get_or_insert(own.clone()).id != own.id);
            if let Some((own, first)) = own.filter(|_| !differs).zip(site.client_check.as_mut()) {
                *first = first.stricter(own).into();
            }
            if differs {
                conflicts.push(format!("host {host:?} already checks clients in another way, so this answers 503"));
            }
            let served = |route: &Arc<Route>| if differs { route.closed(TWO_CHECKS).into() } else { route.clone() };
            site.default = site.default.take().or_else(|| rule.default.as_ref().map(served));
            site.paths.extend(rule.paths.iter().map(|path| Path { route: served(&path.route), ..path.clone() }));
            self.table.has_client_checks |= own.is_some();
            self.table.routes.extend(rule.paths.iter().map(|path| &path.route).chain(&rule.default).cloned());
        }

        let may_catch_all = match &spec.rules[..] {
            _ if compiled.catch_all.is_none() => false,
            [] => is_its(""),
            _ => owners.obstacle(spec.namespace(), "").is_none() && spec.options.may_route(""),
        };
        // Its check of clients is for the hosts that it names.
        if may_catch_all && compiled.client_check.is_some() && spec.rules.is_empty() {
            conflicts.push(
                "it checks the certificates of clients but names no host, so it is not served: add a rule".into(),
            );
        }
        let may_catch_all = may_catch_all && compiled.client_check.is_none();
        let default = compiled.catch_all.as_ref().filter(|_| may_catch_all).map(|route| (route, spec.namespace()));
        self.table.routes.extend(default.map(|(route, _)| route.clone()));
        self.any_default = self.any_default.or(default);
        if spec.rules.is_empty() && self.sole_default.is_some() {
            conflicts.push("an older MultiClusterIngress is the default back end".into());
        }
        self.sole_default = self.sole_default.or(default.filter(|_| spec.rules.is_empty()));
        conflicts
    }

    fn finish(&mut self) {
        let default = self.sole_default.or(self.any_default);
        self.table.default = default.map(|(route, _)| route.clone());
        // A site of its own keeps such a host from other namespaces' wider rules.
        for host in &self.secured {
            let is_stranger = |route: &Arc<Route>| self.owners.obstacle(route.owner.namespace(), host).is_some();
            let wider = for_host(&self.table.sites, host_key(host));
            let mut routes =
                wider.iter().flat_map(|site| site.paths.iter().map(|path| &path.route).chain(&site.default));
            if routes.any(is_stranger) || self.table.default.as_ref().is_some_and(is_stranger) && wider.is_none() {
                self.table.sites.entry(key(host)).or_default();
            }
        }
        for (name, site) in &mut self.table.sites {
            // Neither the default back end nor a wider certificate reaches into another namespace's host.
            let host = || if name.starts_with('.') { format!("*{name}") } else { name.to_string() };
            let is_stranger = |namespace: &str| self.owners.obstacle(namespace, &host()).is_some();
            if site.default.is_none() {
                site.default = default.filter(|(_, namespace)| !is_stranger(namespace)).map(|(route, _)| route.clone());
            }
            if for_host(&self.certifiers, name).is_some_and(|namespace| is_stranger(namespace)) {
                self.table.certificates.insert(name.clone(), None);
            }
            // The sort is stable, so among equals the oldest stays first.
            let rank = |kind, text: &str| (kind == PathKind::Pattern).then_some(Reverse(text.len()));
            site.paths.sort_by(|a, b| {
                (rank(a.kind, &a.text), &a.text, a.kind).cmp(&(rank(b.kind, &b.text), &b.text, b.kind))
            });
            site.paths.dedup_by(|later, first| {
                let is_taken = (&later.text, later.kind) == (&first.text, first.kind);
                if is_taken {
                    let (host, path, owner) = (host(), &later.text, &first.route.owner.name);
                    let path = if path.is_empty() { "/" } else { path };
                    let conflicts = self.conflicts.entry(later.route.owner.name.to_string()).or_default();
                    conflicts.push(format!("host {host:?} with path {path:?} already belongs to {owner}"));
                }
                is_taken
            });
            site.patterns = site.paths.iter().filter(|path| path.kind == PathKind::Pattern).count();
        }
    }
}

fn key(host: &Arc<str>) -> Arc<str> {
    if host.starts_with('*') { host_key(host).into() } else { host.clone() }
}
