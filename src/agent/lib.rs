//! Everything that touches one member: apply its Works, observe the copies, report its health.
//!
//! Each member has an agent of its own, with its own queue and connections, so a slow or dead one delays no other.
//! A copy is deleted only when its Work is being deleted, and only if it carries this hub's mark for that Work.

mod adopt;
mod apply;
mod clusterset;
mod copies;
mod difference;
mod discovery;
mod drift;
mod echoes;
mod endings;
pub mod estimator;
mod exports;
mod health;
mod interim;
mod mark;
mod plain;
pub mod pull;
mod refusal;
mod remove;
mod repair;
mod send;
mod stop;
mod thresholds;
pub mod tunnel;
mod turns;
mod update;
mod works;

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::ClusterStatus;
pub use flotilla_api::karmada::cluster::Thresholds;
use flotilla_api::karmada::work::WorkStatus;
use flotilla_api::object::Object;
use flotilla_client::{Client, Pace};
use flotilla_interpreter::Interpreter;
use flotilla_queue::{Lull, Queue};
use parking_lot::RwLock;
use tokio::sync::{Notify, watch};

use self::copies::Copies;
pub use self::difference::{Difference, differences};
pub use self::discovery::{Api, Apis};
pub use self::endings::Endings;
pub use self::health::not_ready;
pub use self::mark::{is_marked_by, removal as without_marks};
use crate::estimator::Follower;

/// How many Works are sent to one member at a time.
const WORKERS: usize = 16;

/// The hub, as one cluster's agent sees it. Writes are conditional on the version that is passed in.
pub trait Hub: Send + Sync {
    /// Tells this hub's copies from those of any other.
    fn id(&self) -> &str;

    fn cluster(&self) -> Option<Arc<Object>>;

    fn work(&self, name: &str) -> Option<Arc<Object>>;

    /// Every Work of this cluster.
    fn works(&self) -> Vec<Arc<Object>>;

    fn report_cluster(
        &self,
        cluster: &Arc<Object>,
        status: ClusterStatus,
    ) -> impl Future<Output = Result<(), ApiError>> + Send;

    fn report_work(&self, work: &Arc<Object>, status: WorkStatus) -> impl Future<Output = Result<(), ApiError>> + Send;

    /// Lets a deleted Work go, now that its copies have been dealt with.
    fn release_work(&self, work: &Arc<Object>) -> impl Future<Output = Result<(), ApiError>> + Send;
}

pub struct Agent<H> {
    hub: H,
    /// Held to `pace`.
    member: Client,
    /// The same member, for health checks and discovery, which wait behind no Work.
    unpaced: Client,
    pace: Arc<Pace>,
    interpreter: Arc<Interpreter>,
    inventory: Follower,
    /// The names of Works.
    queue: Queue<Arc<str>>,
    /// In which a Work's interim reports wait.
    lull: Lull<Arc<str>>,
    copies: Copies,
    endings: Endings,
    exports: exports::Watches,
    own_exports: clusterset::OwnExports,
    apis: RwLock<Arc<Apis>>,
    /// Works wait while this is false, rather than fail one by one.
    ready: watch::Sender<bool>,
    /// Asks for the next health check now.
    check_soon: Notify,
    /// When a CRD was last written to the member.
    last_definition: RwLock<Option<tokio::time::Instant>>,
    thresholds: Thresholds,
}

impl<H: Hub> Agent<H> {
    /// Whoever watches the hub adds to `queue` the name of each Work that exists, and of each whose spec or metadata changes.
    pub fn new(
        hub: H,
        member: Client,
        interpreter: Arc<Interpreter>,
        inventory: Follower,
        queue: Queue<Arc<str>>,
    ) -> Self {
        let copies = Copies::new(member.clone(), hub.id(), queue.clone());
        let exports = exports::Watches::new(member.clone(), queue.clone());
        let (ready, check_soon) = (watch::Sender::new(false), Notify::new());
        let pace = Arc::new(Pace::new(&hub.cluster().map(|cluster| cluster.key.name.clone()).unwrap_or_default()));
        Self {
            hub,
            member: member.paced(pace.clone()),
            unpaced: member,
            pace,
            interpreter,
            inventory,
            queue,
            lull: Lull::new(interim::LULL),
            copies,
            endings: Endings::default(),
            exports,
            own_exports: clusterset::OwnExports::default(),
            apis: RwLock::default(),
            ready,
            check_soon,
            last_definition: RwLock::default(),
            thresholds: Thresholds::default(),
        }
    }

    pub fn with_thresholds(self, thresholds: Thresholds) -> Self {
        Self { thresholds, ..self }
    }

    /// Takes over what an earlier agent of this member could not report.
    pub fn with_endings(self, endings: Endings) -> Self {
        Self { endings, ..self }
    }

    /// Runs until it is dropped.
    pub async fn run(self) {
        let reinterpreted = self.interpreter.on_change(|kind| self.copies.revisit(kind));
        let namespace_of = |name: &Arc<str>| self.hub.work(name).and_then(|work| turns::namespace_of(&work));
        let working =
            self.queue.run_by(|name| namespace_of(name).unwrap_or_default(), WORKERS, |name| self.reconcile(name));
        let lulls = self.lull.run(|name| self.queue.add(name));
        tokio::join!(reinterpreted, self.check_health(), working, lulls, self.define_exports(), self.follow_exports());
    }
}
