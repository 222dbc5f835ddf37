//! From one HTTPRoute or GRPCRoute to its routes, as if there were no other. What cannot be obeyed gets an error.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::traffic::rules::{Location, Redirect, Rules};
use http::StatusCode;

use super::listeners::Client;
use super::policies::Policies;
use super::{Services, port_name};
use crate::backends::{Port, Target, shared_policy};
use crate::ingress::backends::Destination;
use crate::ingress::gateway::doors::Entry;
use crate::ingress::gateway::spec::{
    Action, BackendKind, BackendRef, Fault, Filters, LONGEST_TIMEOUT, Listener, RouteKind, RouteSpec, digest,
};
use crate::ingress::gateway::world::World;
use crate::ingress::message::Refusal;
use crate::ingress::routes::{Asides, Choice, Hop, Matched, Mirror, Protocol, Route, Stock};
use crate::ingress::tls::Terms;

pub struct Compiled {
    pub spec: Arc<RouteSpec>,
    /// The first back end that cannot be found or may not be used.
    pub unresolved: Option<Fault>,
    /// Those that target its back ends, by their places in the world.
    pub policies: Box<[usize]>,
    /// Of the ports of its Services, when it was compiled.
    ports: u64,
    variants: Vec<(Variant, Box<[Entry]>)>,
}

/// What its routes take from a listener. Most take nothing, and so are shared by all.
#[derive(Clone, Copy, PartialEq)]
struct Variant {
    client: u64,
    redirect_port: Option<u16>,
}

pub struct Compiler<'a> {
    pub world: &'a World,
    pub policies: &'a Policies<'a>,
    pub stock: &'a mut Stock,
    pub services: &'a dyn Services,
}

impl Compiled {
    pub fn is_current(&self, services: &dyn Services) -> bool {
        self.ports == ports(&self.spec, services)
    }

    /// One for each match of each rule, in their order.
    pub fn entries(&mut self, compiler: &mut Compiler, listener: &Listener, client: &Client) -> &[Entry] {
        // On the usual ports a redirect keeps the request's own, which is the one that the client can reach.
        let is_unusual = !matches!(listener.port, 80 | 443);
        let follows = is_unusual && self.spec.actions().flat_map(|it| &it.filters).any(|it| it.follows_listener());
        let variant = Variant {
            client: if self.policies.is_empty() { 0 } else { client.version },
            redirect_port: follows.then_some(listener.port),
        };
        let at = self.variants.iter().position(|(known, _)| *known == variant).unwrap_or_else(|| {
            self.variants.reserve_exact(1);
            self.variants.push((variant, compiler.entries(&self.spec, variant, client)));
            self.variants.len() - 1
        });
        &self.variants[at].1
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.variants.iter().flat_map(|(_, entries)| entries).map(|entry| &entry.route)
    }
}

impl Compiler<'_> {
    pub fn check(&self, spec: &Arc<RouteSpec>) -> Compiled {
        let (mut unresolved, mut policies) = (None, Vec::new());
        for backend in spec.backends() {
            match self.find(spec, backend) {
                Ok((kind, _)) => policies.extend(self.policies.targeting(kind, &backend.name)),
                Err(fault) => unresolved = unresolved.or(Some(fault)),
            }
        }
        let ports = ports(spec, self.services);
        Compiled { spec: spec.clone(), unresolved, policies: policies.into(), ports, variants: Vec::new() }
    }

    /// With the name of its port. Whether it exists is told only to those who may use it.
    fn find(&self, spec: &RouteSpec, backend: &BackendRef) -> Result<(BackendKind, Box<str>), Fault> {
        let kind = backend.kind.clone()?;
        self.world.permit((spec.kind.name(), &spec.meta.name.namespace), kind.group_and_kind(), &backend.name)?;
        let port = port_name(self.world, self.services, (kind, &backend.name), &Port::Number(backend.port));
        Ok((kind, port.map_err(|why| Fault::new("BackendNotFound", why))?))
    }

    fn entries(&mut self, spec: &RouteSpec, variant: Variant, client: &Client) -> Box<[Entry]> {
        let owner = self.stock.owner(&format!("{}/{}", spec.kind.name(), spec.meta.name));
        let blank = |why| Route::new(owner.clone(), Err(refusal(spec, why)), &self.stock.settings);
        let (invalid, empty) = (blank("this route's rule is not valid"), blank("this route's rule has no back end"));
        let mut entries = Vec::with_capacity(spec.rules.iter().map(|rule| rule.matches.len()).sum());
        for rule in &spec.rules {
            let route = match &rule.action {
                Ok(action) => self.route(spec, action, (variant, client), empty.clone()),
                Err(_) => invalid.clone(),
            };
            entries.extend(rule.matches.iter().map(|matcher| {
                let matched = Matched::Prefix(matcher.prefix().cloned().unwrap_or_default());
                let route = Arc::new(Route { matched, ..route.clone() });
                Entry { matcher: matcher.clone(), namespace: spec.meta.name.namespace.clone(), named: 0, route }
            }));
        }
        entries.into()
    }

    fn route(
        &mut self,
        spec: &RouteSpec,
        action: &Action,
        (variant, client): (Variant, &Client),
        blank: Route,
    ) -> Route {
        let choices = action.backends.iter().filter(|backend| backend.weight > 0).map(|backend| Choice {
            weight: backend.weight,
            hop: self.hop(spec, backend, client),
            edits: backend.filters.as_ref().map(|filters| filters.rules.edits.clone().into()),
        });
        let choices = Some(Box::from_iter(choices)).filter(|choices| !choices.is_empty());
        let route = Route { choices: choices.unwrap_or_else(|| blank.choices.clone()), ..blank };
        let Some(filters) = &action.filters else { return route };
        let mirrors = filters.mirrors.iter().filter_map(|(backend, share)| {
            let hop = self.hop(spec, backend, client).ok()?;
            Some(Mirror { route: Route::new(route.owner.clone(), Ok(hop), &self.stock.settings).into(), share: *share })
        });
        let mirrors = Vec::from_iter(mirrors);
        let limit = |asked: Option<Duration>| asked.filter(|limit| !limit.is_zero());
        let (deadline, attempt_deadline) = (limit(filters.request_timeout), limit(filters.backend_timeout));
        let is_unlimited = filters.request_timeout.or(filters.backend_timeout).is_some();
        // A rule's own limit takes the place of that on time with no progress.
        let own_limit = attempt_deadline.or(deadline).or(is_unlimited.then_some(LONGEST_TIMEOUT));
        Route {
            rules: rules(filters, variant),
            asides: (!mirrors.is_empty()).then(|| Asides { auth: None, mirrors }.into()),
            timeout: own_limit.unwrap_or_default().max(route.timeout),
            deadline,
            attempt_deadline,
            ..route
        }
    }

    fn hop(&mut self, spec: &RouteSpec, backend: &BackendRef, client: &Client) -> Result<Hop, Refusal> {
        let name = &backend.name;
        let found = self.find(spec, backend);
        let (kind, port) = found.map_err(|_| refusal(spec, "this route's back end is missing or is not open to it"))?;
        let no_tls = || refusal(spec, "TLS to this route's back end cannot be set up");
        let tls = match self.policies.terms(kind, name, &port) {
            None => None,
            Some(Ok(terms)) if !client.is_missing => {
                let terms = Terms { identity: client.identity.clone(), ..terms.clone() };
                Some(self.stock.connectors.get(terms).map_err(|_| no_tls())?)
            }
            Some(_) => return Err(no_tls()),
        };
        let target = |port| Target {
            namespace: name.namespace.clone(),
            service: (*name.name).into(),
            port,
            policy: shared_policy(spec.policy.as_deref().cloned().unwrap_or_default()),
            host: None,
        };
        let (destination, protocol) = match kind {
            BackendKind::Service => (Destination::service(target(Port::Number(backend.port))), Protocol::AsServiceSays),
            BackendKind::Import => {
                let mut ports = self.world.import(name).into_iter().flat_map(|import| &import.ports);
                let is_http2 = ports.any(|own| own.name == port && own.is_http2);
                let protocol = if is_http2 { Protocol::Http2 } else { Protocol::Http1 };
                (Destination::Import(target(Port::Name(port.into()))), protocol)
            }
        };
        let protocol = if spec.kind == RouteKind::Grpc { Protocol::Http2 } else { protocol };
        Ok(Hop { backend: self.stock.backends.get(destination), tls, protocol })
    }
}

fn rules(filters: &Filters, variant: Variant) -> Option<Arc<Rules>> {
    let mut rules = Some(filters.rules.clone()).filter(|rules| **rules != Rules::default())?;
    if variant.redirect_port.is_some()
        && filters.follows_listener()
        && let Some(Redirect { to: Location::Changed { port, .. }, .. }) = &mut Arc::make_mut(&mut rules).redirect
    {
        *port = variant.redirect_port;
    }
    Some(rules)
}

/// The standard asks for 500, and of gRPC for UNAVAILABLE, which is how its clients read 503.
fn refusal(spec: &RouteSpec, why: &'static str) -> Refusal {
    match spec.kind {
        RouteKind::Http => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, why),
        RouteKind::Grpc => Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why),
    }
}

fn ports(spec: &RouteSpec, services: &dyn Services) -> u64 {
    let backends = spec.backends().filter(|backend| backend.kind == Ok(BackendKind::Service));
    backends.fold(0, |sum, backend| digest(&(sum, services.port_name(&backend.name, &Port::Number(backend.port)))))
}
