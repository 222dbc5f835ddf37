//! The heartbeat: renews the cluster's Lease, and so learns whether the hub is there and still knows this agent.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use flotilla_api::enrolment::{AGENT_PATH, Welcome};
use flotilla_api::error::ApiError;
use flotilla_api::well_known::CLUSTER_NAMESPACE;
use flotilla_client::{self as client, APPLY_PATCH, Client, object_path, within};
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::vitals::{Beating, VITALS};

const PERIOD: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
/// Short enough to try three replicas within the hub's grace period.
const TIMEOUT: Duration = Duration::from_secs(8);
const LEASE_SECONDS: u32 = 40;

pub struct Contact {
    pub hub: Client,
    pub cluster: String,
    /// The answer to the latest heartbeat that had one.
    pub welcome: watch::Sender<Option<Welcome>>,
    /// Told when the hub is back, or another replica answers. Watches from before then may be dead without a sign.
    pub resumed: Notify,
    away: AtomicBool,
    doubted: Notify,
}

impl Contact {
    pub fn new(hub: Client, cluster: &str) -> Self {
        let (welcome, away) = (watch::Sender::new(None), AtomicBool::new(false));
        Self { hub, cluster: cluster.into(), welcome, resumed: Notify::new(), away, doubted: Notify::new() }
    }

    pub fn is_away(&self) -> bool {
        self.away.load(Relaxed)
    }

    /// Brings the next heartbeat forward, after some other request has failed.
    pub fn doubt(&self) {
        self.doubted.notify_one();
    }

    /// Runs until the credential has been refused as many times in a row as there are `replicas`: one alone may be
    /// behind the others, in its store or in a change of CA.
    pub async fn keep(&self, replicas: usize) -> ApiError {
        let (mut last_replica, mut refusals) = (None, 0);
        let _beating = Beating;
        loop {
            let replica = self.hub.replica();
            let answer = within(TIMEOUT, self.beat()).await;
            refusals =
                if answer.as_ref().is_err_and(|error| matches!(error.code, 401 | 403)) { refusals + 1 } else { 0 };
            VITALS.hub_up.set(answer.as_ref().map_or_else(|error| error.code == 429, |_| true).into());
            match answer {
                Ok(welcome) => {
                    let has_moved = last_replica.replace(self.hub.replica()) != Some(self.hub.replica());
                    if self.away.swap(false, Relaxed) || has_moved {
                        tracing::info!(cluster = self.cluster, replica = self.hub.replica() + 1, "the hub answers");
                        self.resumed.notify_waiters();
                    }
                    self.welcome.send_replace(Some(welcome));
                }
                Err(error) if refusals >= replicas => return error,
                // A busy hub is not away. Taking it to be would have every Work listed again.
                Err(error) if error.code == 429 => {
                    let asked = client::retry_after(&error).min(PERIOD);
                    tokio::time::sleep(asked + RETRY.mul_f64(rand::random_range(0.1..1.0))).await;
                    continue;
                }
                Err(error) => {
                    // It may answer, and yet have lost its store.
                    self.hub.move_on_from(replica);
                    if !self.away.swap(true, Relaxed) {
                        tracing::warn!(cluster = self.cluster, %error, "the hub is away; the workloads keep running");
                    }
                }
            }
            tokio::time::sleep(RETRY.mul_f64(rand::random_range(0.5..1.5))).await;
            if !self.is_away() {
                tokio::time::timeout(PERIOD - RETRY, self.doubted.notified()).await.ok();
            }
        }
    }

    async fn beat(&self) -> Result<Welcome, ApiError> {
        let welcome = serde_json::from_value(self.hub.get(AGENT_PATH).await?).map_err(ApiError::internal)?;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.cluster},
            "spec": {
                "holderIdentity": self.cluster, "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let path = object_path("coordination.k8s.io/v1", "leases", CLUSTER_NAMESPACE, &self.cluster);
        match self.hub.patch(&format!("{path}?fieldManager=flotilla-agent&force=true"), APPLY_PATCH, &lease).await {
            Err(error) if error.code >= 500 || error.code == 429 => return Err(error),
            Err(error) => tracing::warn!(cluster = self.cluster, %error, "the hub refuses the Lease"),
            Ok(_) => {}
        }
        Ok(welcome)
    }
}
