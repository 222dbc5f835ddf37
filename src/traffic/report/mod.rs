//! Tells the hub where this front door sends, and answers its questions, in a Lease of this process's own.
//!
//! Serving never depends on it: a hub that is away, or that refuses the Lease, changes nothing but what the hub knows.

mod answers;

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::front_door::{Counts, HUB_LEASE, NAMESPACE, QUESTIONS, Question, REPORT, Report};
use flotilla_client::{APPLY_PATCH, Client, Mirror, collection_path, object_path, within};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::answers::{Answers, is_news};

const API_VERSION: &str = "coordination.k8s.io/v1";
/// After so much silence the hub takes the replica for dead.
const LEASE_SECONDS: u64 = 40;
const RENEWAL: Duration = Duration::from_secs(15);
/// How often it looks while a removal waits for it, which is also the least time between two writes.
const QUICK: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_secs(1);
const CALL: Duration = Duration::from_secs(5);

/// Tells this process from the others of its host.
static INSTANCE: LazyLock<u32> = LazyLock::new(rand::random);

/// What a front door knows of one Service in one cluster.
pub trait Sighting: Send {
    /// The namespace, the Service and the cluster.
    fn place(&self) -> [&str; 3];
    /// Whether a new request may still go there.
    fn is_listed(&self) -> bool;
    fn has_requests_in_flight(&self) -> bool;
    /// The same two, by address. They may be slow to find.
    fn listed_addresses(&self) -> Vec<IpAddr>;
    fn busy_addresses(&self) -> Vec<IpAddr>;
    /// Since it was first listed.
    fn counts(&self, slow_after_milliseconds: Option<u32>) -> Counts;
}

pub struct Reporter {
    lease: Lease,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Lease {
    hub: Client,
    name: String,
}

impl Reporter {
    /// `role` begins the name of the Lease.
    pub fn start<S: Sighting + 'static>(hub: Client, role: &str, look: impl Fn() -> Vec<S> + Send + 'static) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let lease = Lease { hub, name: format!("{}-{:08x}", digest::stem(&format!("{role}-{host}")), *INSTANCE) };
        Self { task: AbortOnDropHandle::new(tokio::spawn(lease.clone().keep(look))), lease }
    }

    /// For when the last request has ended, so that no removal waits for the Lease to run out.
    pub async fn resign(self) {
        self.task.abort();
        self.task.await.ok();
        within(SLOW, self.lease.hub.delete(&self.lease.path(), json!({}))).await.ok();
    }
}

impl Lease {
    async fn keep<S: Sighting>(self, look: impl Fn() -> Vec<S>) {
        let (asked, mut answers) = (Arc::new(Notify::new()), Answers::default());
        // Only once the hub has taken a report, since until then it would refuse the watch as well.
        let mut mirror = None::<Mirror<Vec<Question>>>;
        let mut sent = None::<(Report, Instant)>;
        let mut has_warned = false;
        loop {
            let questions = mirror.as_ref().and_then(|mirror| mirror.lock().objects.values().next().cloned());
            let report = answers.report(&look(), &questions.unwrap_or_default());
            let mut pause = if report.flows.is_empty() { SLOW } else { QUICK };
            if sent.as_ref().is_none_or(|(old, at)| at.elapsed() >= RENEWAL || is_news(old, &report)) {
                match within(CALL, self.write(&report)).await {
                    Ok(()) => {
                        sent = Some((report, Instant::now()));
                        has_warned = false;
                        mirror.get_or_insert_with(|| self.follow_questions(&asked));
                    }
                    Err(error) => {
                        sent = None;
                        let is_refused = matches!(error.code, 403 | 404);
                        pause = if is_refused { RENEWAL } else { SLOW };
                        if is_refused && !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!(
                                %error,
                                "cannot report to the hub, so no removal waits for these requests and no rollout \
                                 counts them: apply deploy/ingress/hub.yaml there, and use its roles"
                            );
                        }
                    }
                }
            }
            sleep(QUICK).await;
            timeout(pause - QUICK, asked.notified()).await.ok();
        }
    }

    fn follow_questions(&self, asked: &Arc<Notify>) -> Mirror<Vec<Question>> {
        let leases = collection_path(API_VERSION, "leases", NAMESPACE);
        let read = |lease: &Value| {
            // One that only a later version knows must not hide the others.
            let all: Vec<Value> =
                lease.annotation(QUESTIONS).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
            all.into_iter().filter_map(|question| serde_json::from_value(question).ok()).collect()
        };
        Mirror::start(&self.hub, format!("{leases}?fieldSelector=metadata.name%3D{HUB_LEASE}"), asked, read)
    }

    async fn write(&self, report: &Report) -> Result<(), ApiError> {
        let lease = json!({
            "apiVersion": API_VERSION, "kind": "Lease",
            "metadata": {"name": self.name, "annotations": {REPORT: json!(report).to_string()}},
            "spec": {
                "holderIdentity": self.name, "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": format!("{:.6}", Timestamp::now()),
            },
        });
        let path = format!("{}?fieldManager=flotilla-front-door&force=true", self.path());
        self.hub.patch(&path, APPLY_PATCH, &lease).await.map(drop)
    }

    fn path(&self) -> String {
        object_path(API_VERSION, "leases", NAMESPACE, &self.name)
    }
}
