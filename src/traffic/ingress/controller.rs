//! Follows the hub, and publishes a new snapshot whenever something that it is made of changes.
//!
//! The first waits until everything is listed. After that, a hub that is away changes nothing. An object's old routes
//! stay until the Secrets of its new ones have been read, so that a change never leaves a gap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::json::Json;
use flotilla_api::traffic::hosts::Owners;
use flotilla_client::{Client, Mirror, collection_path, within};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, watch};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::gateway::Gateways;
use super::routes::{self, Compiled, Ingress, Spec, Stock};
use super::sightings::Lookout;
use super::{API_VERSION, PLURAL, Snapshot};
use crate::backends::Follower;
use crate::compact::Id;

const CONTACT: Duration = Duration::from_secs(5);
const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";
const SWEEP: Duration = Duration::from_secs(2);

pub struct Controller {
    hub: Client,
    stock: Stock,
    /// Hears of all that routes are made of.
    changed: Arc<Notify>,
    pub ingresses: Arc<Mirror<Ingress, Id>>,
    /// Whether each is the default.
    classes: Mirror<bool>,
    known: BTreeMap<Id, Known>,
    gateways: Gateways,
}

struct Known {
    spec: Arc<Spec>,
    /// `None` if it is another class's, or new and waiting for its Secrets.
    compiled: Option<Arc<Compiled>>,
    is_mentioned: bool,
}

impl Controller {
    pub fn start(hub: Client, stock: Stock) -> Self {
        let changed = Arc::new(Notify::new());
        let ingresses =
            Mirror::start_keyed(&hub, collection_path(API_VERSION, PLURAL, ""), &changed, Id::of, Ingress::read).into();
        let classes = collection_path("networking.k8s.io/v1", "ingressclasses", "");
        let classes = Mirror::start(&hub, classes, &changed, |class| class.annotation(DEFAULT_CLASS) == Some("true"));
        let gateways = Gateways::start(hub.clone(), stock.settings.clone(), &changed);
        Self { hub, stock, changed, ingresses, classes, known: BTreeMap::new(), gateways }
    }

    /// Cancels `serving` with the first snapshot.
    pub async fn run(
        mut self,
        snapshots: watch::Sender<Arc<Snapshot>>,
        lookout: Arc<Lookout>,
        serving: CancellationToken,
    ) {
        let (mut follower, mut sweeps) = (Follower::start(self.hub.clone()), tokio::time::interval(SWEEP));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (mut changes, mut has_new_routes, mut has_shrunk) = (None, !serving.is_cancelled(), false);
            tokio::select! {
                found = follower.changed() => changes = Some(found),
                () = self.changed.notified() => has_new_routes = true,
                _ = sweeps.tick() => has_shrunk = self.stock.forget_unused(),
            }
            if !(self.ingresses.lock().is_synced && self.classes.lock().is_synced && follower.is_synced()) {
                continue;
            }
            let began = Instant::now();
            has_new_routes = has_new_routes && self.compile();
            has_new_routes |= changes.as_ref().is_some_and(|changes| self.gateways.notice(changes, &follower));
            let is_first = !serving.is_cancelled();
            let is_early = is_first && (self.waits_for_secrets() || !self.gateways.is_settled());
            let assembled = (!is_early && (is_first || has_new_routes)).then(|| self.assemble(&follower));
            let has_new_endpoints = self.stock.backends.resolve(&follower, changes.as_ref());
            if is_early {
                continue;
            }
            if assembled.is_some() || has_new_endpoints || has_shrunk || changes.is_some() {
                let last = snapshots.borrow().clone();
                let (table, reports) = assembled.unwrap_or_else(|| (last.table.clone(), last.reports.clone()));
                let (directory, clusters) = (self.stock.backends.directory(), follower.cluster_names());
                let snapshot = Arc::new(Snapshot { table, directory, reports, clusters });
                lookout.follow(&snapshot);
                snapshots.send_replace(snapshot);
                serving.cancel();
            }
            // However large the fleet and however busy, this takes at most half a core from the workers.
            tokio::time::sleep(began.elapsed()).await;
        }
    }

    /// Says whether any routes have changed.
    fn compile(&mut self) -> bool {
        let mut has_changed = self.take_in();
        let is_ours = self.class_test();
        let ours = self.known.values().filter(|known| is_ours(&known.spec));
        let specs = ours.flat_map(|known| known.compiled.iter().map(|it| &it.spec).chain([&known.spec]));
        self.gateways.take_in();
        let secrets = BTreeSet::from_iter(specs.flat_map(|spec| &spec.secrets).chain(self.gateways.secrets()));
        self.stock.secrets.follow(secrets, &self.hub, &self.changed);
        has_changed |= self.gateways.adopt(&self.stock.secrets);
        for Known { spec, compiled, is_mentioned } in self.known.values_mut() {
            if !is_ours(spec) {
                has_changed |= compiled.take().is_some();
                if !std::mem::replace(is_mentioned, true) {
                    mention(spec, &self.stock.settings.class);
                }
                continue;
            }
            *is_mentioned = false;
            let version = self.stock.secrets.version(&spec.secrets);
            let is_current =
                compiled.as_ref().is_some_and(|it| Arc::ptr_eq(&it.spec, spec) && it.secrets_version == version);
            if !is_current && spec.secrets.iter().all(|key| self.stock.secrets.is_settled(key)) {
                *compiled =
                    Some(Compiled::new(spec.clone(), &mut self.stock).after(compiled.as_deref(), &self.stock).into());
                has_changed = true;
            }
        }
        has_changed
    }

    /// Brings `known` up to the mirror, which is in the same order. Says whether any with routes has gone.
    fn take_in(&mut self) -> bool {
        let objects = &mut self.ingresses.lock().objects;
        let (mut known, mut new, mut gone) = (self.known.iter_mut().peekable(), Vec::new(), Vec::new());
        for (key, Ingress { spec, .. }) in objects {
            gone.extend(std::iter::from_fn(|| known.next_if(|(own, _)| *own < key)).map(|(own, _)| *own));
            match known.next_if(|(own, _)| *own == key) {
                Some((_, known)) if Arc::ptr_eq(&known.spec, spec) => {}
                // Only its status has changed, and one copy is enough.
                Some((_, known)) if known.spec == *spec => *spec = known.spec.clone(),
                Some((_, known)) => known.spec = spec.clone(),
                None => new.push((*key, Known { spec: spec.clone(), compiled: None, is_mentioned: false })),
            }
        }
        gone.extend(known.map(|(own, _)| *own));
        self.known.extend(new);
        gone.iter().filter_map(|key| self.known.remove(key)?.compiled).count() > 0
    }

    fn class_test(&self) -> impl Fn(&Spec) -> bool + use<> {
        let class = self.stock.settings.class.clone();
        let is_default = self.classes.lock().objects.get(&(String::new(), class.clone())) == Some(&true);
        move |spec| spec.class.as_deref().map_or(is_default, |named| named == class)
    }

    fn waits_for_secrets(&self) -> bool {
        let is_ours = self.class_test();
        self.known.values().any(|known| known.compiled.is_none() && is_ours(&known.spec))
    }

    fn assemble(&mut self, follower: &Follower) -> (Arc<routes::Table>, Arc<[routes::Report]>) {
        let ours = Vec::from_iter(self.known.values().flat_map(|known| &known.compiled));
        let claims = ours.iter().flat_map(|compiled| compiled.spec.claims());
        let owners = Owners::of(claims.chain(self.gateways.claims()));
        let (mut table, reports) = routes::assemble(ours, &owners);
        if let Some((doors, routes)) = self.gateways.build(owners, &mut self.stock, follower) {
            table.add(doors, routes);
        }
        (table.into(), reports.into())
    }
}

fn mention(spec: &Spec, own: &str) {
    let (namespace, ingress) = (spec.namespace(), &*spec.name);
    match &spec.class {
        Some(class) => tracing::info!(namespace, ingress, "not served: its class is {class:?}, and --class is {own}"),
        None => tracing::info!(namespace, ingress, "not served: it has no class, and {own} is not the hub's default"),
    }
}

/// Routes that are out of date look like any others, so this shows whether they can be.
pub async fn keep_in_touch(hub: Client) {
    let is_up: Gauge =
        flotilla_metrics::register("flotilla_ingress_hub_up", "Whether the hub answers, with this credential");
    let path = format!("{}?limit=1", collection_path("networking.k8s.io/v1", "ingressclasses", ""));
    loop {
        is_up.set(within(CONTACT, hub.get(&path)).await.is_ok().into());
        tokio::time::sleep(CONTACT).await;
    }
}
