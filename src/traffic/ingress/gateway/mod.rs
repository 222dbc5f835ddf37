//! Gateway API: follows its kinds, and makes doors of them for the same table and data path as MultiClusterIngresses.
//!
//! Until the hub has this ingress's GatewayClass, nothing else is followed. No Gateway is served while one of the kinds
//! cannot be read, since a policy that is not seen would not be obeyed. The old doors stay until the Secrets of the new
//! ones have been read.

mod build;
mod doors;
mod follow;
mod spec;
mod status;
mod world;

use std::sync::Arc;

use flotilla_api::karmada::service;
use flotilla_api::traffic::gateway::GROUP;
use flotilla_api::traffic::hosts::{Claim, Owners};
use flotilla_client::Client;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use self::build::{Builder, Built, Services};
pub use self::doors::{Door, Doors, Found};
use self::follow::{Access, Followed, Kind, Name, Signals};
use self::spec::{Address, Class, Gateway, Grant, Import, Namespace, RouteKind, RouteSpec, TlsPolicy};
use self::status::{ANCESTORS, ClassStatus, GatewayStatus, PARENTS, Shown, Verdicts, Writer};
use self::world::{Objects, World};
use super::Settings;
use super::routes::{Route, Stock};
use super::secrets::{Key, Secrets};
use crate::backends::{Changes, Follower, Port};

const CLASSES: Kind = Kind { group: GROUP, plural: "gatewayclasses", versions: &["v1"] };
const GATEWAYS: Kind = Kind { group: GROUP, plural: "gateways", versions: &["v1"] };
const HTTP_ROUTES: Kind = Kind { group: GROUP, plural: "httproutes", versions: &["v1"] };
const GRPC_ROUTES: Kind = Kind { group: GROUP, plural: "grpcroutes", versions: &["v1"] };
const GRANTS: Kind = Kind { group: GROUP, plural: "referencegrants", versions: &["v1", "v1beta1"] };
const POLICIES: Kind = Kind { group: GROUP, plural: "backendtlspolicies", versions: &["v1", "v1alpha3"] };
const NAMESPACES: Kind = Kind { group: "", plural: "namespaces", versions: &["v1"] };
const IMPORTS: Kind = Kind { group: service::GROUP, plural: "serviceimports", versions: &["v1alpha1"] };

pub struct Gateways {
    hub: Client,
    settings: Arc<Settings>,
    signals: Signals,
    classes: Arc<Followed<Class, ClassStatus>>,
    started: Option<Started>,
    /// What is served.
    world: World,
    /// What will be, once its Secrets have been read.
    next: Option<World>,
    /// Of the kinds when they were last read, or 0.
    kinds_version: u64,
    /// Of the world's Secrets.
    secrets_version: u64,
    builder: Builder,
}

struct Started {
    kinds: Arc<Kinds>,
    verdicts: watch::Sender<Arc<Verdicts>>,
    _writer: AbortOnDropHandle<()>,
}

struct Kinds {
    classes: Arc<Followed<Class, ClassStatus>>,
    gateways: Followed<Gateway, GatewayStatus>,
    http_routes: Followed<RouteSpec, Shown>,
    grpc_routes: Followed<RouteSpec, Shown>,
    policies: Followed<TlsPolicy, Shown>,
    grants: Followed<Grant>,
    namespaces: Followed<Namespace>,
    imports: Followed<Import>,
    signals: Signals,
}

impl Gateways {
    /// `changed` hears of all that doors are made of.
    pub fn start(hub: Client, settings: Arc<Settings>, changed: &Arc<Notify>) -> Self {
        let signals = Signals { spec: changed.clone(), status: Arc::default() };
        let classes = Followed::start(&hub, &CLASSES, &signals, |it| (Class::read(it), ClassStatus::of(it))).into();
        let (world, builder) = Default::default();
        Self {
            hub,
            settings,
            signals,
            classes,
            started: None,
            world,
            next: None,
            kinds_version: 0,
            secrets_version: 0,
            builder,
        }
    }

    /// Reads what has changed. [`Self::secrets`] must be followed before [`Self::adopt`].
    pub fn take_in(&mut self) {
        if self.started.is_none() && self.has_class() {
            let kinds = Arc::new(Kinds::start(&self.hub, self.classes.clone(), &self.signals));
            let addresses = self.settings.publish_addresses.iter().map(|it| Address::published(it)).collect();
            let (verdicts, heard) = watch::channel(Arc::default());
            let writer = tokio::spawn(Writer::new(self.hub.clone(), kinds.clone(), addresses).run(heard));
            self.started = Some(Started { kinds, verdicts, _writer: AbortOnDropHandle::new(writer) });
        }
        let Some(Started { kinds, .. }) = &self.started else { return };
        let states = kinds.states();
        let is_known = states.iter().all(|(access, _)| matches!(access, Access::Listed | Access::Absent));
        let version = states.iter().map(|(_, version)| version).sum();
        if is_known && std::mem::replace(&mut self.kinds_version, version) != version {
            self.next = Some(World::new(&self.settings.class, kinds.objects()));
        }
    }

    fn has_class(&self) -> bool {
        self.classes.lock().objects.get(&Name::new("", &self.settings.class)).is_some_and(|(class, _)| class.is_ours)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Key> {
        self.next.iter().chain([&self.world]).flat_map(|world| &world.secrets)
    }

    /// Says whether the doors must be built anew.
    pub fn adopt(&mut self, secrets: &Secrets) -> bool {
        let next = self.next.take_if(|next| next.secrets.iter().all(|key| secrets.is_settled(key)));
        let is_new = next.is_some();
        if let Some(next) = next {
            self.world = next;
        }
        let version = secrets.version(&self.world.secrets);
        std::mem::replace(&mut self.secrets_version, version) != version || is_new
    }

    /// Says whether the doors must be built anew.
    pub fn notice(&mut self, changes: &Changes, follower: &Follower) -> bool {
        self.builder.notice(changes, follower)
    }

    /// Whether the hub has answered for everything, one way or the other, and that has been taken in.
    pub fn is_settled(&self) -> bool {
        let Some(Started { kinds, .. }) = &self.started else {
            return self.classes.state().0 != Access::Unknown && !self.has_class();
        };
        let is_refused = kinds.states().iter().any(|(access, _)| *access == Access::Refused);
        is_refused || (self.kinds_version != 0 && self.next.is_none())
    }

    pub fn claims(&self) -> impl Iterator<Item = Claim<'_>> {
        self.world.claims()
    }

    /// Also gives every route, and has the statuses written. `None` if there is no Gateway.
    pub fn build(
        &mut self,
        owners: Owners,
        stock: &mut Stock,
        follower: &Follower,
    ) -> Option<(Doors, Vec<Arc<Route>>)> {
        let started = self.started.as_ref()?;
        let Built { doors, routes, verdicts } = self.builder.build(&self.world, owners, stock, follower);
        started.verdicts.send_replace(verdicts.into());
        (!self.world.objects.gateways.is_empty()).then_some((doors, routes))
    }
}

impl Kinds {
    fn start(hub: &Client, classes: Arc<Followed<Class, ClassStatus>>, signals: &Signals) -> Self {
        let routes = |kind, read| Followed::start(hub, kind, signals, read);
        Self {
            classes,
            gateways: Followed::start(hub, &GATEWAYS, signals, |it| (Gateway::read(it), GatewayStatus::of(it))),
            http_routes: routes(&HTTP_ROUTES, |it| (RouteSpec::read(RouteKind::Http, it), PARENTS.shown(it))),
            grpc_routes: routes(&GRPC_ROUTES, |it| (RouteSpec::read(RouteKind::Grpc, it), PARENTS.shown(it))),
            policies: Followed::start(hub, &POLICIES, signals, |it| (TlsPolicy::read(it), ANCESTORS.shown(it))),
            grants: Followed::start(hub, &GRANTS, signals, |it| (Grant::read(it), ())),
            namespaces: Followed::start(hub, &NAMESPACES, signals, |it| (Namespace::read(it), ())),
            imports: Followed::start(hub, &IMPORTS, signals, |it| (Import::read(it), ())),
            signals: signals.clone(),
        }
    }

    fn routes(&self, kind: RouteKind) -> &Followed<RouteSpec, Shown> {
        match kind {
            RouteKind::Http => &self.http_routes,
            RouteKind::Grpc => &self.grpc_routes,
        }
    }

    fn states(&self) -> [(Access, u64); 8] {
        [
            self.classes.state(),
            self.gateways.state(),
            self.http_routes.state(),
            self.grpc_routes.state(),
            self.policies.state(),
            self.grants.state(),
            self.namespaces.state(),
            self.imports.state(),
        ]
    }

    fn objects(&self) -> Objects {
        let (grants, policies, imports) =
            (self.grants.versioned(), self.policies.versioned(), self.imports.versioned());
        Objects {
            classes: self.classes.specs(),
            gateways: self.gateways.specs(),
            routes: [self.http_routes.specs(), self.grpc_routes.specs()].concat(),
            namespaces: self.namespaces.specs(),
            references_version: grants.1 + policies.1 + imports.1,
            grants: grants.0,
            policies: policies.0,
            imports: imports.0,
        }
    }
}

impl Services for Follower {
    fn port_name(&self, service: &Name, port: &Port) -> Result<Box<str>, String> {
        self.name_of_port(&service.namespace, &service.name, port).map_err(|fault| fault.detail)
    }
}

#[cfg(test)]
mod tests;
