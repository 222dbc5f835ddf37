//! What the hub knows of its front doors: the replicas of the ingress and the proxy that report to it.
//!
//! A replica counts for as long as its Lease is there. With none, nothing here does any work.

mod lanes;
mod leases;
mod withdrawals;

use flotilla_api::karmada::front_door::{Counts, Flow, HUB_LEASE, NAMESPACE, Question, REPORT, Report};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::LEASES;
use flotilla_store::{Cache, Mirror};

pub use self::lanes::lanes;
pub use self::leases::run;
use self::withdrawals::Withdrawals;
pub use self::withdrawals::withdraw;

/// A label on a binding whose rollout has questions.
pub const ASKS: &str = "flotilla.io/counts-requests";

pub struct FrontDoors {
    reports: Mirror<Report>,
    pub withdrawals: Withdrawals,
}

impl FrontDoors {
    pub fn new(cache: &Cache) -> Self {
        let read =
            |lease: &Object| serde_json::from_str(&is_lease(&lease.key).then(|| lease.annotation(REPORT))??).ok();
        Self { reports: Mirror::new(cache, &[LEASES], read), withdrawals: Withdrawals::new(cache) }
    }

    fn is_empty(&self) -> bool {
        self.reports.all().is_empty()
    }

    pub fn route_to(&self, namespace: &str, service: &str) -> bool {
        self.reports.all().values().any(|report| report.routed.contains(namespace, service))
    }

    /// Over all replicas.
    pub fn counts(&self, question: &Question) -> Counts {
        let (id, reports) = (question.id(), self.reports.all());
        let answers = reports.values().filter_map(|report| report.counts.get(&id));
        answers.fold(Counts::default(), |sum, counts| sum + *counts)
    }

    /// The name of the replica that is furthest from done, and its answer. None if none routes to the Service.
    fn flow(&self, question: &Question) -> Option<(String, Option<Flow>)> {
        let (id, reports) = (question.id(), self.reports.all());
        let routing = reports.iter().filter(|(_, it)| it.routed.contains(&question.namespace, &question.service));
        let answers = routing.map(|(key, report)| (key, report.flows.get(&id).copied()));
        let (key, flow) = answers.max_by_key(|(_, flow)| (flow.is_none(), *flow))?;
        Some((key.name.to_string(), flow))
    }
}

/// That of the hub's own Lease. To watch it is to watch every replica's.
pub fn key() -> ObjectKey {
    LEASES.key(NAMESPACE, HUB_LEASE)
}

pub fn is_lease(key: &ObjectKey) -> bool {
    key.collection == LEASES && *key.namespace == *NAMESPACE
}
