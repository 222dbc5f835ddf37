//! Tells each MultiClusterIngress's owner where it is served and what is wrong with it.
//!
//! Many ingresses may serve one class, so each adds its own addresses and leaves the others'. Converged, it writes nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::error::ApiError;
use flotilla_api::{digest, time};
use flotilla_client::{Client, MERGE_PATCH, Mirror, collection_path, is_unreachable, object_path};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::backends::Destination;
use super::routes::{Ingress, Report, Spec};
use super::{API_VERSION, PLURAL, Snapshot};
use crate::compact::Id;

const PAUSE: Duration = Duration::from_millis(500);
/// Also finds a status that somebody else has changed.
const RETRY: Duration = Duration::from_secs(10);
/// For a write that another replica's has got ahead of.
const SOON: Duration = Duration::from_millis(500);
/// Events expire, so a fault that lasts is raised again.
const REMINDER: Duration = Duration::from_mins(10);
const MAX_EVENTS: usize = 20;

pub struct Writer {
    hub: Client,
    addresses: Vec<Value>,
    ingresses: Arc<Mirror<Ingress, Id>>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    /// Until the next turn, if no snapshot comes first.
    wait: Duration,
    raised: HashMap<String, Instant>,
    /// Those that may carry our addresses, as of the last whole turn.
    served: Vec<Arc<Spec>>,
}

#[derive(Default)]
pub(super) struct Findings {
    /// Reasons and messages.
    pub warnings: BTreeSet<(&'static str, String)>,
    /// The clusters that get each Service's traffic.
    locations: BTreeMap<String, BTreeSet<String>>,
}

impl Writer {
    pub fn new(
        hub: Client,
        addresses: &[String],
        ingresses: Arc<Mirror<Ingress, Id>>,
        snapshots: watch::Receiver<Arc<Snapshot>>,
    ) -> Self {
        let entry =
            |address: &String| json!({if address.parse::<IpAddr>().is_ok() { "ip" } else { "hostname" }: address});
        let addresses = addresses.iter().map(entry).collect();
        Self { hub, addresses, ingresses, snapshots, wait: RETRY, raised: HashMap::new(), served: Vec::new() }
    }

    pub async fn run(mut self) {
        while !matches!(tokio::time::timeout(self.wait, self.snapshots.changed()).await, Ok(Err(_))) {
            self.wait = RETRY;
            if let Err(error) = self.turn().await {
                tracing::debug!(%error, "status waits for the hub");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn turn(&mut self) -> Result<(), ApiError> {
        self.raised.retain(|_, raised| raised.elapsed() < REMINDER);
        let reports = self.snapshots.borrow_and_update().reports.clone();
        let now = Vec::from_iter(reports.iter().map(|report| report.compiled.spec.clone()));
        let uids = BTreeSet::from_iter(now.iter().map(|spec| &*spec.uid));
        let mut left = Vec::from_iter(self.served.iter().filter(|spec| !uids.contains(&*spec.uid)).cloned());
        self.served = [&now[..], &left].concat();
        for report in &*reports {
            // A snapshot is never held across a wait: its clusters would count as in use.
            let Findings { warnings, locations } = Findings::of(report, &self.snapshots.borrow());
            let spec = &report.compiled.spec;
            for (reason, message) in warnings.iter().take(MAX_EVENTS) {
                tolerate(self.raise(spec, reason, message).await)?;
            }
            let locations = locations.iter().map(|(name, clusters)| json!({"name": name, "clusters": clusters}));
            tolerate(self.write(spec, Some(locations.collect())).await)?;
            tokio::task::coop::consume_budget().await;
        }
        for spec in std::mem::take(&mut left) {
            if !tolerate(self.write(&spec, None).await)? {
                left.push(spec);
            }
        }
        self.served = [now, left].concat();
        Ok(())
    }

    /// With no locations, it withdraws from one that has gone over to another class.
    async fn write(&mut self, spec: &Spec, locations: Option<Vec<Value>>) -> Result<(), ApiError> {
        let patch = {
            let ingresses = self.ingresses.lock();
            let found = ingresses.objects.get(&Id::of(spec.namespace(), &spec.name));
            let Some(ingress) = found.filter(|ingress| ingress.spec.uid == spec.uid) else { return Ok(()) };
            let list = |json: &str| serde_json::from_str::<Vec<Value>>(json).unwrap_or_default();
            let (held, mut addresses) = (list(&ingress.addresses), list(&ingress.addresses));
            match locations {
                Some(_) => addresses.extend(self.addresses.iter().filter(|own| !held.contains(own)).cloned()),
                None => addresses.retain(|address| !self.addresses.contains(address)),
            }
            let shown = list(&ingress.locations);
            if addresses == held && locations.as_ref().is_none_or(|locations| *locations == shown) {
                return Ok(());
            }
            json!({
                "metadata": {"resourceVersion": ingress.version},
                "status": {"loadBalancer": {"ingress": addresses}, "serviceLocations": locations.unwrap_or(shown)},
            })
        };
        let path = object_path(API_VERSION, PLURAL, spec.namespace(), &spec.name);
        let written = self.hub.patch(&format!("{path}/status"), MERGE_PATCH, &patch).await;
        if written.as_ref().is_err_and(|error| error.code == 409) {
            self.wait = SOON;
        }
        written.map(drop)
    }

    async fn raise(&mut self, spec: &Spec, reason: &str, message: &str) -> Result<(), ApiError> {
        // The same on every replica, so that they raise one event between them.
        let name = digest::name(&spec.name, &(&spec.uid, reason, message));
        if self.raised.contains_key(&name) {
            return Ok(());
        }
        let (namespace, now) = (spec.namespace(), time::now());
        let about = json!({
            "apiVersion": API_VERSION, "kind": "MultiClusterIngress", "namespace": namespace, "name": spec.name, "uid": spec.uid,
        });
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about,
            "type": "Warning", "reason": reason, "message": &message[..message.floor_char_boundary(1024)],
            "source": {"component": "flotilla-ingress"}, "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        let created = self.hub.create(&collection_path("v1", "events", namespace), &event).await;
        if !created.as_ref().is_err_and(|error| error.code >= 500) {
            tracing::warn!(namespace, ingress = &*spec.name, reason, "{message}");
            self.raised.insert(name, Instant::now());
        }
        created.map(drop)
    }
}

impl Findings {
    pub fn of(Report { compiled, conflicts }: &Report, snapshot: &Snapshot) -> Self {
        let (mut found, options) = (Self::default(), &compiled.spec.options);
        found.warnings.extend(options.warnings.iter().chain(&compiled.warnings).cloned());
        found.warnings.extend(conflicts.iter().map(|why| ("Conflict", why.clone())));
        let named = options.policy.weights.keys().chain(&options.policy.standby);
        for cluster in named.filter(|name| !snapshot.clusters.contains(*name)) {
            let why = format!("the weights or the standby list name {cluster}, which has not joined");
            found.warnings.insert(("UnknownCluster", why));
        }
        for backend in compiled.routes().flat_map(|route| route.all_backends()) {
            let Some(endpoints) = snapshot.directory.of(backend) else { continue };
            match (&endpoints.fault, &*backend.destination) {
                (Some(fault), _) => drop(found.warnings.insert(("BackendUnusable", fault.detail.clone()))),
                (None, Destination::Service { target, .. }) => {
                    let clusters = endpoints.groups.iter().map(|group| group.cluster.to_string());
                    found.locations.entry(target.service.to_string()).or_default().extend(clusters);
                }
                (None, _) => {}
            }
        }
        found
    }
}

/// Whether it worked. Only a hub that is away ends the turn.
pub(super) fn tolerate(outcome: Result<(), ApiError>) -> Result<bool, ApiError> {
    match outcome {
        Ok(()) => Ok(true),
        Err(error) if is_unreachable(&error) => Err(error),
        Err(error) => {
            if !matches!(error.code, 404 | 409) {
                tracing::warn!(%error, "cannot write to the hub");
            }
            Ok(false)
        }
    }
}
