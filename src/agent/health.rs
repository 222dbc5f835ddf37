//! Checks the member, and keeps its Cluster's status current. What was last known stays there while it is away.
//!
//! Writes to the member stop and start with each check. Only the Ready condition waits for the thresholds.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flotilla_api::condition::{self, Condition};
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::cluster::{ClusterStatus, READY};
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_client::{self as client, within};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::thresholds::Streak;
use super::{Agent, Hub};

const PERIOD: Duration = Duration::from_secs(10);
/// While the member is away, its nodes have not been counted yet, or it is about to serve a new kind.
const SHORT_PERIOD: Duration = Duration::from_secs(1);
/// However often a check is asked for.
const SHORTEST_GAP: Duration = Duration::from_millis(200);
/// How long a member may take to list a new CRD's kind. With several API servers it waits 5 s on purpose.
const ESTABLISHING: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// For the rest of a check. Priority and fairness can keep a request in its queue for 15 s.
const QUEUED_TIMEOUT: Duration = Duration::from_secs(20);
const THROTTLED: &str = "Throttled";
const COMPLETE: &str = "CompleteAPIEnablements";

/// What one check leaves to the next.
#[derive(Default)]
struct Memory {
    streak: Streak,
    /// The Cluster's, which seldom changes between two checks.
    status: Option<(Revision, ClusterStatus)>,
}

impl Memory {
    fn status_of(&mut self, cluster: &Object) -> Result<ClusterStatus, ApiError> {
        let status = match self.status.take().filter(|(revision, _)| *revision == cluster.revision) {
            Some((_, status)) => status,
            None => cluster.status().map_err(ApiError::internal)?,
        };
        Ok(self.status.insert((cluster.revision, status)).1.clone())
    }
}

/// The last whole second of the process that is not after `time`. A fleet's checks then share their waking up, which
/// costs more than they do.
fn on_the_beat(time: Instant) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    time - Duration::from_nanos(time.saturating_duration_since(*START).subsec_nanos().into())
}

impl<H: Hub> Agent<H> {
    pub(super) async fn check_health(&self) {
        let (mut period, mut memory) = (SHORT_PERIOD, Memory::default());
        loop {
            let whole = self
                .check(&mut memory)
                .await
                .inspect_err(|error| tracing::debug!(%error, "a cluster's status was not recorded"));
            period = match whole {
                Ok(true) => PERIOD,
                _ if period == PERIOD => SHORT_PERIOD,
                // Never back to `PERIOD`, which would start the count again.
                _ => period.mul_f32(1.2).min(PERIOD / 2),
            };
            let expects_api = self.last_definition.read().is_some_and(|written| written.elapsed() < ESTABLISHING);
            let pause = if expects_api { SHORT_PERIOD } else { period };
            let now = Instant::now();
            let due = if pause == PERIOD { on_the_beat(now + pause) } else { now + pause };
            if timeout_at(due, self.check_soon.notified()).await.is_ok() {
                sleep_until(now + SHORTEST_GAP).await;
            }
        }
    }

    /// One check at once is not enough: it can come before the kind is listed, and the scheduler waits only so long.
    pub(super) fn expect_new_api(&self) {
        *self.last_definition.write() = Some(Instant::now());
        self.check_soon.notify_one();
    }

    /// Returns whether the status is complete.
    async fn check(&self, memory: &mut Memory) -> Result<bool, ApiError> {
        if self.hub.cluster().is_none() {
            return Ok(false);
        }
        let probed = self.probe().await;
        // A member that asks for fewer requests is alive. Its Works go on, once it is known what it serves.
        let pause = probed.as_ref().err().filter(|error| client::is_throttled(error)).map(client::retry_after);
        let is_alive = probed.is_ok() || pause.is_some();
        let was_ready = self.ready.send_replace(is_alive && self.apis.read().is_known());
        let recorded = self.record(probed, was_ready, memory).await;
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
        recorded
    }

    async fn record(
        &self,
        probed: Result<String, ApiError>,
        was_ready: bool,
        memory: &mut Memory,
    ) -> Result<bool, ApiError> {
        let Some(object) = self.hub.cluster() else { return Ok(false) };
        let before = memory.status_of(&object)?;
        let (mut status, name, mut whole) = (before.clone(), &*object.key.name, false);
        // Unknown is the hub's word for a silent agent, and says nothing of the member.
        let reported = condition::find(&status.conditions, READY).filter(|ready| ready.status != "Unknown");
        let reported = reported.filter(|_| !status.kubernetes_version.is_empty()).map(Condition::holds);
        let is_throttled = probed.as_ref().is_err_and(client::is_throttled);
        if !memory.streak.confirms(probed.is_ok() || is_throttled, reported, self.thresholds) {
            return Ok(false);
        }
        match probed {
            Ok(version) => {
                if !was_ready || reported == Some(false) {
                    tracing::info!(cluster = name, version, "the member is ready");
                }
                whole = self.describe(&mut status, version);
            }
            // Only the hub's Unknown must not stand, since it says that the agent is gone.
            Err(_) if is_throttled => {
                if reported.is_none() && !status.kubernetes_version.is_empty() {
                    condition::set(&mut status.conditions, ready());
                }
            }
            Err(error) => {
                if condition::set(&mut status.conditions, not_ready(&error)) {
                    tracing::warn!(cluster = name, %error, "the member is not ready");
                }
            }
        }
        if self.pace.limit().is_none() && !is_throttled {
            status.conditions.retain(|condition| condition.kind != THROTTLED);
        } else if condition::set(&mut status.conditions, throttled()) {
            tracing::warn!(cluster = name, "the member refuses requests as too many; they are sent more slowly");
        }
        if status != before {
            self.hub.report_cluster(&object, status).await?;
        }
        Ok(whole)
    }

    /// Returns the member's version, if it is fit to be written to.
    async fn probe(&self) -> Result<String, ApiError> {
        within(PROBE_TIMEOUT, self.unpaced.readiness()).await?;
        within(QUEUED_TIMEOUT, self.unpaced.confirm_identity()).await?;
        let (version, ()) = futures::try_join!(within(QUEUED_TIMEOUT, self.unpaced.get("/version")), self.discover())?;
        Ok(version.text(&["gitVersion"]).into())
    }

    pub(super) async fn discover(&self) -> Result<(), ApiError> {
        let known = self.apis.read().clone();
        if let Some(apis) = known.refreshed(&self.unpaced).await? {
            let apis = Arc::new(apis);
            *self.apis.write() = apis.clone();
            self.copies.keep_only(|path| apis.may_serve(path));
            self.copies.hopefuls.notice_change();
        }
        Ok(())
    }

    fn describe(&self, status: &mut ClusterStatus, version: String) -> bool {
        let apis = self.apis.read().clone();
        let complete = match &apis.silent()[..] {
            [] => Condition::new(COMPLETE, true, "Complete", "collected complete APIEnablements from the cluster"),
            silent => Condition::new(COMPLETE, false, "Partial", format!("no answer from {}", silent.join(", "))),
        };
        condition::set(&mut status.conditions, ready());
        condition::set(&mut status.conditions, complete);
        self.own_exports.announce(&mut status.conditions);
        (status.kubernetes_version, status.api_enablements) = (version, apis.enablements());
        let Some((nodes, resources)) = self.inventory.summary() else { return false };
        (status.node_summary, status.resource_summary) = (Some(nodes), Some(resources));
        true
    }
}

fn ready() -> Condition {
    Condition::new(READY, true, "ClusterReady", "cluster is healthy and ready to accept workloads")
}

fn throttled() -> Condition {
    Condition::new(THROTTLED, true, "TooManyRequests", "the member refuses requests as too many, so it gets fewer")
}

/// The Ready condition of a member that cannot be used.
pub fn not_ready(error: &ApiError) -> Condition {
    let (reason, advice) = match error.code {
        _ if client::certificate_fault(error).is_some() => (
            "ClusterNotReachable",
            ": if its CA has changed, join it again; if another cluster has this address now, unjoin with --force",
        ),
        _ if client::is_unreachable(error) => ("ClusterNotReachable", ""),
        401 | 403 => {
            ("ClusterNotReady", ": the member refuses the credential; join it again, or mend its agent's kubeconfig")
        }
        _ => ("ClusterNotReady", ""),
    };
    Condition::new(READY, false, reason, format!("{error}{advice}"))
}
