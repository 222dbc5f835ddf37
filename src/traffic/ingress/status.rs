//! Tells each MultiClusterIngress's owner where it is served and what is wrong with it.
//!
//! Many ingresses may serve one class, so each adds its own addresses and leaves the others'. Converged, it writes nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::{digest, time};
use flotilla_client::{Client, MERGE_PATCH, collection_path, is_unreachable, object_path};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::routes::Report;
use super::{API_VERSION, PLURAL};

const PAUSE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(10);
/// Events expire, so a fault that lasts is raised again.
const REMINDER: Duration = Duration::from_mins(10);
const MAX_EVENTS: usize = 20;

struct Writer {
    hub: Client,
    addresses: Vec<Value>,
    raised: HashMap<String, Instant>,
    /// By UID, for as long as they may carry our addresses.
    served: HashMap<String, Arc<Value>>,
}

pub async fn run(hub: Client, addresses: Vec<String>, mut reports: watch::Receiver<Vec<Report>>) {
    let entry = |address: String| json!({if address.parse::<IpAddr>().is_ok() { "ip" } else { "hostname" }: address});
    let addresses = addresses.into_iter().map(entry).collect();
    let mut writer = Writer { hub, addresses, raised: HashMap::new(), served: HashMap::new() };
    while !matches!(tokio::time::timeout(RETRY, reports.changed()).await, Ok(Err(_))) {
        let reports = reports.borrow_and_update().clone();
        if let Err(error) = writer.turn(&reports).await {
            tracing::debug!(%error, "status waits for the hub");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

impl Writer {
    async fn turn(&mut self, reports: &[Report]) -> Result<(), ApiError> {
        self.raised.retain(|_, raised| raised.elapsed() < REMINDER);
        let mut left = self.served.clone();
        for report in reports {
            let (ingress, uid) = (&report.ingress, report.ingress.text(&["metadata", "uid"]));
            left.remove(uid);
            self.served.insert(uid.into(), ingress.clone());
            for (reason, message) in report.warnings.iter().take(MAX_EVENTS) {
                tolerate(self.raise(ingress, reason, message).await)?;
            }
            let held = addresses_of(ingress);
            let addresses =
                held.iter().chain(self.addresses.iter().filter(|own| !held.contains(own))).cloned().collect();
            let locations = report.locations.iter().map(|(name, clusters)| json!({"name": name, "clusters": clusters}));
            tolerate(self.write(ingress, addresses, locations.collect()).await)?;
        }
        for (uid, ingress) in left {
            if tolerate(self.withdraw(&ingress).await)? {
                self.served.remove(&uid);
            }
        }
        Ok(())
    }

    /// From one that has gone over to another class.
    async fn withdraw(&self, ingress: &Value) -> Result<(), ApiError> {
        let Some(now) = self.hub.find(&path_of(ingress)).await? else { return Ok(()) };
        let others = addresses_of(&now).iter().filter(|address| !self.addresses.contains(address)).cloned().collect();
        self.write(&now, others, now.items(&["status", "serviceLocations"]).to_vec()).await
    }

    async fn write(&self, ingress: &Value, addresses: Vec<Value>, locations: Vec<Value>) -> Result<(), ApiError> {
        if addresses == addresses_of(ingress) && locations == ingress.items(&["status", "serviceLocations"]) {
            return Ok(());
        }
        let patch = json!({
            "metadata": {"resourceVersion": ingress["metadata"]["resourceVersion"]},
            "status": {"loadBalancer": {"ingress": addresses}, "serviceLocations": locations},
        });
        self.hub.patch(&format!("{}/status", path_of(ingress)), MERGE_PATCH, &patch).await.map(drop)
    }

    async fn raise(&mut self, ingress: &Value, reason: &str, message: &str) -> Result<(), ApiError> {
        let (namespace, uid, now) = (ingress.namespace(), &ingress["metadata"]["uid"], time::now());
        // The same on every replica, so that they raise one event between them.
        let name = digest::name(ingress.name(), &(uid, reason, message));
        if self.raised.contains_key(&name) {
            return Ok(());
        }
        let about = json!({
            "apiVersion": API_VERSION, "kind": "MultiClusterIngress", "namespace": namespace, "name": ingress.name(), "uid": uid,
        });
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about,
            "type": "Warning", "reason": reason, "message": &message[..message.floor_char_boundary(1024)],
            "source": {"component": "flotilla-ingress"}, "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        let created = self.hub.create(&collection_path("v1", "events", namespace), &event).await;
        if !created.as_ref().is_err_and(|error| error.code >= 500) {
            tracing::warn!(namespace, ingress = ingress.name(), reason, "{message}");
            self.raised.insert(name, Instant::now());
        }
        created.map(drop)
    }
}

/// Whether it worked. Only a hub that is away ends the turn.
fn tolerate(outcome: Result<(), ApiError>) -> Result<bool, ApiError> {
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

fn addresses_of(ingress: &Value) -> &[Value] {
    ingress.items(&["status", "loadBalancer", "ingress"])
}

fn path_of(ingress: &Value) -> String {
    object_path(API_VERSION, PLURAL, ingress.namespace(), ingress.name())
}
