//! A MultiClusterIngress, read once into the little that is needed of it.

use std::sync::{Arc, LazyLock};

use flotilla_api::json::Json;
use flotilla_api::time;
use flotilla_api::traffic::annotations::{Options, plain_start};
use flotilla_api::traffic::hosts::{self, Claim, Claimant, Owners, host_key};
use flotilla_api::traffic::template::Pattern;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

use super::{Matched, PathKind};
use crate::backends::Port;
use crate::compact::{exactly, shared};
use crate::ingress::secrets::Key;

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

#[derive(PartialEq)]
pub struct Ingress {
    pub spec: Arc<Spec>,
    pub version: Box<str>,
    /// `status.loadBalancer.ingress` and `status.serviceLocations`, as JSON.
    pub addresses: Arc<str>,
    pub locations: Box<str>,
}

/// All that its routes depend on.
#[derive(PartialEq)]
pub struct Spec {
    namespace: Arc<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub class: Option<Arc<str>>,
    /// In seconds.
    pub(super) created: i64,
    /// Each with since when it has had it, if the hub has granted it.
    hosts: Box<[(Arc<str>, Option<Timestamp>)]>,
    guests: Box<[String]>,
    pub options: Arc<Options>,
    pub(super) rules: Box<[Rule]>,
    pub(super) default: Option<Box<ServicePort>>,
    pub(super) tls: Box<[Secured]>,
    pub(super) blocked: Box<[String]>,
    pub secrets: Box<[Key]>,
}

#[derive(PartialEq)]
pub(super) struct Rule {
    pub host: Arc<str>,
    pub paths: Box<[PathRule]>,
}

#[derive(PartialEq)]
pub(super) struct PathRule {
    pub text: Arc<str>,
    pub kind: PathKind,
    pub pattern: Option<Pattern>,
    pub to: ServicePort,
}

#[derive(PartialEq)]
pub(super) struct ServicePort {
    pub service: Box<str>,
    pub port: Option<Port>,
}

#[derive(PartialEq)]
pub(super) struct Secured {
    pub hosts: Box<[Arc<str>]>,
    /// Empty if it names none.
    pub secret: Box<str>,
}

impl Ingress {
    pub fn read(ingress: &Value) -> Self {
        let json = |path| Value::from(ingress.items(path)).to_string();
        Self {
            spec: Spec::read(ingress).into(),
            version: ingress.text(&["metadata", "resourceVersion"]).into(),
            addresses: shared(&json(&["status", "loadBalancer", "ingress"][..])),
            locations: json(&["status", "serviceLocations"]).as_str().into(),
        }
    }
}

impl Spec {
    pub fn read(ingress: &Value) -> Self {
        static USUAL: LazyLock<Arc<Options>> = LazyLock::new(Arc::default);
        let (options, Claimant { hosts, since, guests, .. }) = (Options::of(ingress), Claimant::of(ingress));
        let hosts = exactly(hosts.iter().map(|host| (Arc::from(&**host), since.get(host).copied())));
        let host = |name: &str| match hosts.binary_search_by_key(&name, |(own, _): &(Arc<str>, _)| own) {
            Ok(at) => hosts[at].0.clone(),
            Err(_) => name.into(),
        };
        let rule = |rule: &Value| Rule {
            host: host(rule.text(&["host"])),
            paths: rule.items(&["http", "paths"]).iter().map(|path| PathRule::read(path, &options)).collect(),
        };
        let secured = |tls: &Value| Secured {
            hosts: hosts::secured(ingress, tls).into_iter().map(host).collect(),
            secret: tls.text(&["secretName"]).into(),
        };
        let tls: Box<[_]> = ingress.items(&["spec", "tls"]).iter().map(secured).collect();
        let to_backends = options.backend_tls.iter().flat_map(|tls| tls.secret.as_deref());
        let of_clients = options.client_certificates.iter().flat_map(|check| check.secret.as_deref());
        let secrets = tls.iter().map(|tls| &*tls.secret).chain(to_backends).chain(of_clients);
        let blocked = ingress.items(&["status", "trafficBlockClusters"]);
        Self {
            namespace: shared(ingress.namespace()),
            name: ingress.name().into(),
            uid: ingress.text(&["metadata", "uid"]).into(),
            class: ingress["spec"]["ingressClassName"].as_str().or(ingress.annotation(CLASS_ANNOTATION)).map(shared),
            created: time::parse(ingress.text(&["metadata", "creationTimestamp"])).unwrap_or_default().as_second(),
            guests: guests.into(),
            rules: ingress.items(&["spec", "rules"]).iter().map(rule).collect(),
            default: ingress["spec"].get("defaultBackend").map(|backend| ServicePort::read(backend).into()),
            blocked: blocked.iter().filter_map(Value::as_str).map(Into::into).collect(),
            secrets: exactly(
                secrets.filter(|name| !name.is_empty()).map(|name| Key::secret(ingress.namespace(), name)),
            ),
            tls,
            hosts,
            options: if options == **USUAL { USUAL.clone() } else { options.into() },
        }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        let (namespace, guests) = (&*self.namespace, &*self.guests);
        self.hosts
            .iter()
            .filter_map(move |(host, since)| Some(Claim { host, namespace, since: (*since)?, guests, is_deep: false }))
    }

    /// The hosts that it names and may not use, and why.
    pub(super) fn refusals<'a>(&'a self, owners: &'a Owners) -> impl Iterator<Item = (&'a str, String)> {
        self.hosts
            .iter()
            .filter_map(|(host, since)| Some((&**host, owners.refusal_to(&self.namespace, host, since.is_some())?)))
    }

    /// By what it asks for, so that a Secret that is missing does not open the route to plain text.
    pub(super) fn has_tls(&self, host: &str) -> bool {
        let domain = host.find('.').map(|at| &host[at..]);
        let covers = |secured: &Arc<str>| {
            secured.is_empty() || **secured == *host || secured.starts_with('*') && Some(host_key(secured)) == domain
        };
        !host.is_empty() && self.tls.iter().flat_map(|tls| &tls.hosts).any(covers)
    }
}

impl PathRule {
    fn read(path: &Value, options: &Options) -> Self {
        let (written, to) = (path.text(&["path"]), ServicePort::read(&path["backend"]));
        // A broken one is closed, and must still keep a wider and unguarded route from its requests.
        let mended = |_| Pattern::start(plain_start(written)).or_else(|_| Pattern::start("/"));
        let pattern = options.pattern(path).and_then(|pattern| pattern.or_else(mended).ok());
        let (text, kind) = match &pattern {
            Some(_) => (written.into(), PathKind::Pattern),
            None if path["pathType"] == "Exact" => (percent_decode_str(written).decode_utf8_lossy(), PathKind::Exact),
            None => (percent_decode_str(written.trim_end_matches('/')).decode_utf8_lossy(), PathKind::Prefix),
        };
        Self { text: shared(&text), kind, pattern, to }
    }

    pub fn matched(&self) -> Matched {
        self.pattern.clone().map_or_else(|| Matched::Prefix(self.text.clone()), Matched::Pattern)
    }
}

impl ServicePort {
    fn read(backend: &Value) -> Self {
        let port = &backend["service"]["port"];
        let port = Port::deserialize(port.get("number").filter(|number| **number != 0).unwrap_or(&port["name"]));
        Self { service: backend.text(&["service", "name"]).into(), port: port.ok() }
    }
}
