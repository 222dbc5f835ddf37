//! Lets one of several agents work, by a Lease in their member.
//!
//! No clocks are compared: a rival takes over once it has itself seen the Lease unchanged for longer than the holder
//! goes on without renewing it.

use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_client::{Client, MERGE_PATCH, collection_path, within};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::SECRET_NAME;
use super::vitals::VITALS;

const LEASE: Duration = Duration::from_secs(15);
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

pub struct Election {
    member: Client,
    leases: String,
    identity: String,
    /// Another's `renewTime`, and when it was first seen.
    seen: Option<(String, Instant)>,
    /// When the last renewal was sent.
    renewed: Instant,
}

impl Election {
    pub fn new(member: Client, namespace: &str) -> Self {
        let identity = format!("{}_{:08x}", flotilla_pki::host_name(), rand::random::<u32>());
        let leases = collection_path("coordination.k8s.io/v1", "leases", namespace);
        Self { member, leases, identity, seen: None, renewed: Instant::now() }
    }

    pub async fn win(&mut self) {
        let mut has_warned = false;
        loop {
            match within(RENEW_DEADLINE / 2, self.claim()).await {
                Ok(true) => return tracing::info!("this agent leads"),
                Ok(false) => _ = VITALS.standby.set(1),
                Err(error) => {
                    // After an outage, the holder gets its full time to come back.
                    self.seen = None;
                    VITALS.standby.set(0);
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "cannot stand for leader in the member");
                    }
                }
            }
            sleep(PERIOD).await;
        }
    }

    /// Returns when the Lease is lost, or may be.
    pub async fn keep(&mut self) {
        VITALS.standby.set(0);
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let attempt = async {
                sleep(PERIOD).await;
                within(RENEW_DEADLINE / 2, self.claim()).await
            };
            if matches!(timeout_at(deadline, attempt).await, Ok(Ok(false)) | Err(_)) {
                return tracing::warn!("lost the Lease in the member, so this agent stands by");
            }
        }
    }

    /// So that a rival need not wait.
    pub async fn resign(&self) {
        let release = async {
            let lease = self.member.get(&self.path()).await?;
            if lease["spec"]["holderIdentity"] == self.identity {
                let version = json!({"resourceVersion": lease["metadata"]["resourceVersion"]});
                let patch = json!({"metadata": version, "spec": {"holderIdentity": null}});
                self.member.patch(&self.path(), MERGE_PATCH, &patch).await?;
            }
            Ok(())
        };
        within(PERIOD, release).await.ok();
    }

    fn path(&self) -> String {
        format!("{}/{SECRET_NAME}", self.leases)
    }

    /// Returns whether the Lease is ours now.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let (sent, now) = (Instant::now(), format!("{:.6}", Timestamp::now()));
        let spec = json!({"holderIdentity": self.identity, "leaseDurationSeconds": LEASE.as_secs(), "renewTime": now});
        let written = match self.member.find(&self.path()).await? {
            None => self.member.create(&self.leases, &json!({"metadata": {"name": SECRET_NAME}, "spec": spec})).await,
            Some(lease) => {
                let (holder, time) = (lease.text(&["spec", "holderIdentity"]), lease.text(&["spec", "renewTime"]));
                self.seen.take_if(|(seen, _)| seen != time);
                let (_, since) = self.seen.get_or_insert_with(|| (time.into(), Instant::now()));
                if !holder.is_empty() && holder != self.identity && since.elapsed() < LEASE {
                    return Ok(false);
                }
                let version = json!({"resourceVersion": lease["metadata"]["resourceVersion"]});
                self.member.patch(&self.path(), MERGE_PATCH, &json!({"metadata": version, "spec": spec})).await
            }
        };
        match written {
            Err(error) if error.is_conflict() => Ok(false),
            written => written.map(|_| self.renewed = sent).map(|()| true),
        }
    }
}
