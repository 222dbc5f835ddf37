//! Which clusters each Service's traffic is leaving, by the marks on their Works.
//!
//! A withdrawal outlasts its Work for a while: the member deletes the pods later, and reports that later still.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flotilla_api::karmada::endpoints::Report;
use flotilla_api::karmada::removal::{WITHDRAWN, Withdrawal};
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{SERVICES, WORKS, cluster_of_namespace};
use flotilla_plan::{Role, withdrawal};
use flotilla_queue::Queue;
use flotilla_store::{Cache, Change, Observer};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::lanes;
use crate::Context;

const AFTERMATH: Duration = Duration::from_secs(30);

pub struct Withdrawals {
    index: Arc<Index>,
    _observer: Observer,
}

#[derive(Default)]
struct Index {
    /// By Service, and then by Work.
    marks: Mutex<HashMap<ObjectKey, BTreeMap<ObjectKey, Mark>>>,
    services: OnceLock<Queue<ObjectKey>>,
}

#[derive(Clone)]
struct Mark {
    /// Otherwise it is the Service or its export, which takes all the pods with it.
    is_workload: bool,
    /// The workload's, where others stay.
    pods: Option<BTreeSet<IpAddr>>,
    gone_at: Option<Instant>,
}

impl Withdrawals {
    pub(super) fn new(cache: &Cache) -> Self {
        let index = Arc::<Index>::default();
        let observing = index.clone();
        Self { index, _observer: cache.observe_from(&[WORKS], move |change| observing.notice(change)) }
    }

    /// From now on, `services` hears of each Service for which [`withdraw`] may have another result.
    pub fn tell(&self, services: &Queue<ObjectKey>) {
        self.index.services.get_or_init(|| services.clone());
    }
}

impl Index {
    fn notice(&self, change: &Change) {
        if !change.old.iter().chain(&change.new).any(|work| is_marked(work)) || change.is_only_status() {
            return;
        }
        let (work, mut marks) = (change.key(), self.marks.lock());
        for (service, _) in change.old.iter().flat_map(|old| services_of(old)) {
            let own = marks.entry(service.clone()).or_default();
            match own.get_mut(work) {
                Some(mark) if change.new.is_none() => mark.gone_at = Some(Instant::now()),
                _ => drop(own.remove(work)),
            }
            self.wake(service, Duration::ZERO);
        }
        let Some(new) = &change.new else { return };
        let is_workload = new.parse_without_status::<Work>().is_ok_and(|work| Role::of(&work) == Role::Pods);
        for (service, pods) in services_of(new) {
            marks.entry(service.clone()).or_default().insert(work.clone(), Mark { is_workload, pods, gone_at: None });
            self.wake(service, Duration::ZERO);
        }
    }

    /// Those that still count. A copy that has come back ends the aftermath of the one before it.
    fn marks_of(&self, cache: &Cache, service: &ObjectKey) -> BTreeMap<ObjectKey, Mark> {
        let mut own = {
            let mut marks = self.marks.lock();
            let Some(own) = marks.get_mut(service) else { return BTreeMap::new() };
            own.retain(|_, mark| mark.gone_at.is_none_or(|gone| gone.elapsed() < AFTERMATH));
            if own.is_empty() { marks.remove(service).unwrap_or_default() } else { own.clone() }
        };
        if let Some(first) = own.values().filter_map(|mark| mark.gone_at).min() {
            self.wake(service.clone(), AFTERMATH.saturating_sub(first.elapsed()));
        }
        own.retain(|work, mark| mark.gone_at.is_none() || cache.get(work).is_none());
        own
    }

    fn wake(&self, service: ObjectKey, delay: Duration) {
        match self.services.get() {
            Some(services) if delay.is_zero() => services.add(service),
            Some(services) => services.add_after(service, delay),
            None => {}
        }
    }
}

/// Turns what the clusters report of a Service into what its clients are to be told.
pub fn withdraw(
    context: &Context,
    service: &ObjectKey,
    reports: &mut BTreeMap<String, Report>,
    import_only: &BTreeSet<String>,
) {
    let marks = context.front_doors.withdrawals.index.marks_of(context.registry.cache(), service);
    let mut leaving = Vec::new();
    for (cluster, mark) in marks.iter().filter_map(|(work, mark)| Some((cluster_of_namespace(&work.namespace)?, mark)))
    {
        let is_shared = || lanes::behind(context, service, cluster).iter().any(|mate| mate.keeps_its_traffic());
        match (&mark.pods, reports.get_mut(cluster)) {
            (Some(pods), Some(report)) => report.wind_down(|pod| pods.contains(&pod)),
            (None, _) if !mark.is_workload || !is_shared() => leaving.push(cluster.to_owned()),
            _ => {}
        }
    }
    if !leaving.is_empty() {
        withdrawal::withdraw(reports, &leaving, import_only);
    }
}

pub(super) fn is_marked(work: &Object) -> bool {
    work.key.collection == WORKS && work.meta.labels.value_of(WITHDRAWN).is_some()
}

pub(super) fn mark_of(work: &Object) -> Option<Withdrawal> {
    serde_json::from_str(&is_marked(work).then(|| work.annotation(WITHDRAWN))??).ok()
}

fn services_of(work: &Object) -> Vec<(ObjectKey, Option<BTreeSet<IpAddr>>)> {
    let Some(Withdrawal { namespace, services, mut pods, .. }) = mark_of(work) else { return Vec::new() };
    services.iter().map(|service| (SERVICES.key(&namespace, service), pods.remove(service))).collect()
}
