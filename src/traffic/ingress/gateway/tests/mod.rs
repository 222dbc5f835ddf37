//! From objects to answers and statuses, with no hub and no sockets.

mod hosts;
mod matching;
mod references;
mod statuses;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use flotilla_api::json::Json;
use flotilla_api::traffic::gateway::CONTROLLER;
use flotilla_api::traffic::hosts::{Claimant, SINCE};
use http_body_util::Full;
use serde_json::{Value, json};

use super::*;
use crate::ingress::message::Request;
use crate::ingress::meters::Meters;
use crate::ingress::routes::{self, Asked, Compiled, Ingress, Table};

/// The ports of the process, which stand for 80 and 443. It also has 9000.
const HTTP: u16 = 8080;
const HTTPS: u16 = 8443;

struct Stage {
    table: Table,
    verdicts: Verdicts,
}

/// Has every Service but `missing`, each with the port 80, named `http`, and 81, named `other`.
struct Everywhere;

impl Services for Everywhere {
    fn port_name(&self, service: &Name, port: &Port) -> Result<Box<str>, String> {
        match (&*service.name, &*port.to_string()) {
            ("missing", _) => Err("no such Service".into()),
            (_, "80" | "http") => Ok("http".into()),
            (_, "81" | "other") => Ok("other".into()),
            _ => Err("no such port".into()),
        }
    }
}

/// `name` has the namespace, unless that is `a`.
fn object(kind: &str, name: &str, spec: &str) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("a", name));
    let spec: Value = serde_saphyr::from_str(&format!("{{{spec}}}")).unwrap();
    json!({"kind": kind, "metadata": {"namespace": namespace, "name": name, "generation": 1}, "spec": spec})
}

/// Each listener is `NAME PROTOCOL PORT HOST`, with `-` for no host, and perhaps more fields. It lets in all namespaces.
fn gateway(name: &str, listeners: &[&str]) -> Value {
    let listener = |text: &&str| {
        let words = Vec::from_iter(text.splitn(5, ' '));
        let mut listener = json!({"name": words[0], "protocol": words[1], "port": words[2].parse::<u16>().unwrap()});
        listener.set(&["hostname"], Some(words[3]).filter(|host| *host != "-"));
        listener.set(&["allowedRoutes", "namespaces", "from"], "All");
        listener.set(&["tls"], (words[1] == "HTTPS").then(|| json!({"certificateRefs": [{"name": "good"}]})));
        json_patch::merge(&mut listener, &object("", "", words.get(4).unwrap_or(&""))["spec"]);
        listener
    };
    let mut gateway = object("Gateway", name, "gatewayClassName: ours");
    gateway.set(&["spec", "listeners"], Vec::from_iter(listeners.iter().map(listener)));
    gateway
}

fn with(mut object: Value, more: &str) -> Value {
    json_patch::merge(&mut object, &serde_saphyr::from_str(&format!("{{{more}}}")).unwrap());
    object
}

/// `parent` is `NAMESPACE/NAME` or a name, perhaps with `#SECTION`. Each rule is its Service and its other fields.
fn route(name: &str, parent: &str, hosts: &str, rules: &[&str]) -> Value {
    let rule = |text: &&str| {
        let (service, more) = text.split_once(' ').unwrap_or((text, ""));
        with(json!({"backendRefs": [{"name": service, "port": 80}]}), more)
    };
    let (parent, section) = parent.split_once('#').map_or((parent, None), |(parent, section)| (parent, Some(section)));
    let mut reference = object("", parent, "")["metadata"].take();
    reference.unset(&["generation"]);
    reference.set(&["sectionName"], section);
    let mut route = object("HTTPRoute", name, "");
    let rules = Vec::from_iter(rules.iter().map(rule));
    route["spec"] =
        json!({"parentRefs": [reference], "hostnames": Vec::from_iter(hosts.split_whitespace()), "rules": rules});
    route
}

/// Sends all of a host to the Service of its own name.
fn ingress(name: &str, host: &str) -> Value {
    let service = name.rsplit('/').next().unwrap();
    let path =
        format!("{{path: /, pathType: Prefix, backend: {{service: {{name: {service}, port: {{number: 80}}}}}}}}");
    object("MultiClusterIngress", name, &format!("rules: [{{host: '{host}', http: {{paths: [{path}]}}}}]"))
}

/// A hub on which the Secrets and ConfigMaps named `good` are, and those named `broken` are not.
fn hub_of_secrets() -> Client {
    let made = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
    Client::from_fn(move |request| {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let text = if query.contains("good") { &*certificate } else { "nonsense" };
        let mut found = json!({"metadata": {"name": "it"}, "data": {"ca.crt": text}});
        if path.ends_with("secrets") {
            found["data"] = json!({});
            flotilla_api::secret::set_text(&mut found, "tls.crt", text);
            flotilla_api::secret::set_text(&mut found, "tls.key", &key);
        }
        let items = Vec::from_iter((query.contains("good") || query.contains("broken")).then_some(found));
        let is_watch = query.contains("watch=true");
        async move {
            if is_watch {
                std::future::pending::<()>().await;
            }
            Ok(http::Response::new(Full::<Bytes>::from(json!({"metadata": {}, "items": items}).to_string())))
        }
    })
}

impl Stage {
    /// The objects are in the order of their ages. Each is granted its hosts, even those that the hub would refuse it.
    async fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let class =
            json!({"kind": "GatewayClass", "metadata": {"name": "ours"}, "spec": {"controllerName": CONTROLLER}});
        let mut all = Vec::from_iter(objects.into_iter().chain([class]));
        for (age, object) in all.iter_mut().enumerate() {
            let born = format!("2026-01-01T00:00:{age:02}Z");
            let claimants = [Claimant::of(object), Claimant::of_gateway(object), Claimant::of_route(object)];
            let since = BTreeMap::from_iter(claimants.iter().flat_map(|it| &it.hosts).map(|host| (host, &born)));
            if object.annotation(SINCE).is_none() {
                object.set(&["metadata", "annotations", SINCE], json!(since).to_string());
            }
            object.set(&["metadata", "creationTimestamp"], born);
        }
        all.sort_by_key(Name::of);
        fn read<T>(all: &[Value], kind: &str, read: impl Fn(&Value) -> T) -> Vec<Arc<T>> {
            all.iter().filter(|it| it["kind"] == kind).map(|it| read(it).into()).collect()
        }
        let objects = Objects {
            classes: read(&all, "GatewayClass", Class::read),
            gateways: read(&all, "Gateway", Gateway::read),
            routes: RouteKind::ALL.map(|kind| read(&all, kind.name(), |it| RouteSpec::read(kind, it))).concat(),
            grants: read(&all, "ReferenceGrant", Grant::read),
            policies: read(&all, "BackendTLSPolicy", TlsPolicy::read),
            namespaces: read(&all, "Namespace", Namespace::read),
            imports: read(&all, "ServiceImport", Import::read),
            references_version: 0,
        };
        let world = World::new("ours", objects);
        let at = |port| ([127, 0, 0, 1], port).into();
        let (http, https, publish_addresses) = (vec![at(HTTP), at(9000)], vec![at(HTTPS)], vec!["192.0.2.1".into()]);
        let settings = Settings { http, https, publish_addresses, threads: 1, ..Settings::default() };
        let (mut stock, hub, changed) = (Stock::new(settings.into(), Meters::new(1)), hub_of_secrets(), Arc::default());
        loop {
            stock.secrets.follow(world.secrets.iter().collect(), &hub, &changed);
            if world.secrets.iter().all(|key| stock.secrets.is_settled(key)) {
                break;
            }
            changed.notified().await;
        }
        let ingresses = read(&all, "MultiClusterIngress", |it| Ingress::read(it).spec);
        let ingresses =
            Vec::from_iter(ingresses.iter().map(|spec| Arc::new(Compiled::new((**spec).clone(), &mut stock))));
        let owners = Owners::of(ingresses.iter().flat_map(|it| it.spec.claims()).chain(world.claims()));
        let (mut table, _) = routes::assemble(ingresses.iter().collect(), &owners);
        let Built { doors, routes, verdicts } = Builder::default().build(&world, owners, &mut stock, &Everywhere);
        table.add(doors, routes);
        Self { table, verdicts }
    }

    /// `text` is `[METHOD ][SERVER_NAME>]HOST[:PORT]/TARGET[ NAME=VALUE]…`. With a server name it comes by TLS.
    fn find(&self, text: &str) -> Result<Arc<Route>, u16> {
        let mut words = text.split(' ').peekable();
        let method = words.next_if(|word| !word.contains('/')).unwrap_or("GET");
        let url = words.next().unwrap();
        let (server_name, url) = url.split_once('>').map_or((None, url), |(name, url)| (Some(name), url));
        let (authority, target) = url.split_at(url.find('/').unwrap());
        let fields = words.map(|word| word.split_once('=').unwrap()).chain([("Host", authority)]);
        let headers = Vec::from_iter(fields.map(|(name, value)| httparse::Header { name, value: value.as_bytes() }));
        let request = Request::new(method, target, false, &headers).unwrap();
        let usual = if server_name.is_some() { HTTPS } else { HTTP };
        let port = authority.split_once(':').map_or(usual, |(_, port)| port.parse().unwrap());
        let (host, path) = (request.host(), request.path().unwrap());
        let found = self.table.find(&Asked { port, server_name, host: &host, path: &path, request: &request });
        found.cloned().map_err(|refusal| refusal.status.as_u16())
    }

    /// Each case is a request, ` => `, and the Service or the status of each of its back ends.
    #[track_caller]
    fn answers(&self, cases: &[&str]) {
        for (request, wanted) in cases.iter().map(|case| case.split_once(" => ").unwrap()) {
            let found = self.find(request).map_or_else(
                |status| vec![status.to_string()],
                |route| {
                    Vec::from_iter(route.choices.iter().map(|choice| match &choice.hop {
                        Ok(hop) => hop.backend.destination.target().unwrap().service.to_string(),
                        Err(refusal) => refusal.status.as_u16().to_string(),
                    }))
                },
            );
            assert_eq!(found.join(" "), wanted, "{request}");
        }
    }

    /// Each case is a route's or a policy's name, ` => `, and the reasons of the conditions of all its entries.
    #[track_caller]
    fn says(&self, cases: &[&str]) {
        let routes = self.verdicts.routes.iter().map(|(spec, entries)| (&spec.meta, entries));
        let all = routes.chain(self.verdicts.policies.iter().map(|(spec, entries)| (&spec.meta, entries)));
        for (name, wanted) in cases.iter().map(|case| case.split_once(" => ").unwrap()) {
            let (_, entries) = all.clone().find(|(meta, _)| *meta.name.name == *name).unwrap();
            let reasons = Vec::from_iter(entries.iter().flat_map(|entry| entry.findings()).map(|it| it.reason));
            assert_eq!(reasons.join(" "), wanted, "{name}: {entries:?}");
        }
    }

    fn status(&self, gateway: &str) -> Value {
        let verdict = self.verdicts.gateways.iter().find(|it| *it.spec.meta.name.name == *gateway).unwrap();
        json!(GatewayStatus::default().after(verdict, &[Address::published("192.0.2.1")]))
    }

    /// Each case is `GATEWAY` or `GATEWAY#LISTENER`, ` => `, and the conditions that are not as they should be.
    #[track_caller]
    fn shows(&self, cases: &[&str]) {
        for (name, wanted) in cases.iter().map(|case| case.split_once(" => ").unwrap()) {
            let (gateway, listener) = name.split_once('#').unwrap_or((name, ""));
            let status = self.status(gateway);
            let part = status.items(&["listeners"]).iter().find(|it| it["name"] == listener).unwrap_or(&status);
            let odd = part
                .items(&["conditions"])
                .iter()
                .filter(|it| it["reason"] != it["type"] && it["reason"] != "NoConflicts");
            let odd = odd.map(|it| ["type", "status", "reason"].map(|field| it.text(&[field])).join(":"));
            assert_eq!(Vec::from_iter(odd).join(" "), wanted, "{name}: {part}");
        }
    }

    fn attached(&self, gateway: &str) -> Vec<u64> {
        self.status(gateway).items(&["listeners"]).iter().map(|it| it["attachedRoutes"].as_u64().unwrap()).collect()
    }
}
