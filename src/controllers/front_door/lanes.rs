//! Finds the Services by which a front door reaches a copy, and who else is behind them in its cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::Report;
use flotilla_api::karmada::front_door::Question;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Hold, Withdrawal};
use flotilla_api::karmada::service::GROUP as MULTI_CLUSTER;
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::references;
use flotilla_api::selector::LabelSelector;
use flotilla_api::well_known::{MULTI_CLUSTER_SERVICES, SERVICES, WORKS, execution_namespace};
use flotilla_plan::MemberCopy;
use flotilla_plan::withdrawal::{Lane, Lanes, Sharing, is_pod_of};
use serde::Deserialize;

use crate::{Context, removal, services};

/// A workload behind a Service.
pub(super) struct Mate {
    key: ObjectKey,
    title: String,
    kind: String,
    name: String,
    copy: MemberCopy,
}

/// For the copy that `work` carries to `cluster`. `watch` is told of each object that this rests on, before it is read.
pub fn lanes(
    context: &Context,
    (cluster, work): (&str, &Object),
    earlier: Option<&Withdrawal>,
    watch: impl Fn(&ObjectKey),
) -> Lanes {
    if earlier.is_none() && context.front_doors.is_empty() {
        return Lanes::default();
    }
    let parsed: Work = work.parse_without_status().unwrap_or_default();
    let is_workload = references::pod_template(parsed.manifest()).is_some();
    let withdrawal = earlier.cloned().unwrap_or_else(|| Withdrawal {
        namespace: parsed.manifest().namespace().into(),
        services: services_before(context, &parsed),
        pods: BTreeMap::new(),
        since: String::new(),
    });
    let lane = |name: &String| {
        watch(&super::key());
        if !context.front_doors.route_to(&withdrawal.namespace, name) {
            return None;
        }
        let service = SERVICES.key(&withdrawal.namespace, name);
        let sharing = is_workload.then(|| {
            let report = services::reported(context, &service, cluster).unwrap_or_default();
            // Counts lag while pods come and go, which must not bring traffic back to a cluster that has lost it.
            let may_have_strangers = earlier.is_none_or(|earlier| earlier.pods.contains_key(name));
            sharing(&work.key, &behind_watching(context, &service, cluster, &watch), &report, may_have_strangers)
        });
        let sharing = sharing.flatten();
        let pods = sharing.as_ref().map(|sharing| sharing.own_pods.clone());
        let (door, flow) = context.front_doors.flow(&Question { pods, ..withdrawal.question(name, cluster) })?;
        Some((name.clone(), Lane { door, flow, sharing }))
    };
    let services = withdrawal.services.iter().filter_map(lane).collect();
    Lanes { namespace: withdrawal.namespace, services }
}

/// None if the Service has no other pods there that keep their traffic. `mates` has the copy in `work` too.
fn sharing(work: &ObjectKey, mates: &[Mate], report: &Report, may_have_strangers: bool) -> Option<Sharing> {
    let staying = Vec::from_iter(mates.iter().filter(|mate| mate.key != *work && mate.keeps_its_traffic()));
    let known: Option<usize> = mates.iter().map(Mate::pods).sum();
    let has_strangers = may_have_strangers && known.is_some_and(|known| report.ready_pods() > known);
    // One that stays settles the matter, whoever else leaves.
    let (with, is_leaving) = match staying.iter().min_by_key(|mate| mate.is_leaving()) {
        _ if has_strangers => ("a pod of the member's own".into(), false),
        Some(mate) => (mate.title.clone(), mate.is_leaving()),
        None => return None,
    };
    let copy = mates.iter().find(|mate| mate.key == *work);
    let is_own = |pod: &str| copy.is_some_and(|copy| copy.has(pod)) && !staying.iter().any(|mate| mate.has(pod));
    let (own, others): (Vec<_>, Vec<_>) = report.pods().partition(|(_, pod)| pod.is_some_and(is_own));
    // Pods in a node's own network share its address.
    let [own, others] = [own, others].map(|pods| BTreeSet::<IpAddr>::from_iter(pods.into_iter().map(|(ip, _)| ip)));
    Some(Sharing { with, is_leaving, own_pods: &own - &others })
}

/// The routed Services that lose pods when the copy goes.
fn services_before(context: &Context, work: &Work) -> Vec<String> {
    let cache = context.registry.cache();
    let Identity { group, kind, namespace, name } = Identity::of_manifest(work.manifest());
    let is_routed = |name: &str| context.front_doors.route_to(namespace, name);
    let Some(pod) = references::pod_template(work.manifest()) else {
        let is_its_way_in = match (group, kind) {
            ("", "Service") => true,
            (MULTI_CLUSTER, "ServiceExport") => cache.get(&MULTI_CLUSTER_SERVICES.key(namespace, name)).is_none(),
            _ => false,
        };
        return Vec::from_iter((is_its_way_in && is_routed(name)).then(|| name.to_owned()));
    };
    let selects = |service: &Object| selector_of(service).is_some_and(|it| it.matches(&pod["metadata"]["labels"]));
    let services = cache.snapshot(&SERVICES);
    let routed = services.range(Some(namespace), None).filter(|service| is_routed(&service.key.name));
    routed.filter(|service| selects(service)).map(|service| service.key.name.to_string()).collect()
}

pub(super) fn behind(context: &Context, service: &ObjectKey, cluster: &str) -> Vec<Mate> {
    behind_watching(context, service, cluster, |_| {})
}

fn behind_watching(context: &Context, service: &ObjectKey, cluster: &str, watch: impl Fn(&ObjectKey)) -> Vec<Mate> {
    let (cache, space) = (context.registry.cache(), execution_namespace(cluster));
    let Some(selector) = cache.get(service).and_then(|service| selector_of(&service)) else { return Vec::new() };
    let mate = |name: String| {
        let key = WORKS.key(&space, &name);
        watch(&key);
        let work: Work = cache.get(&key)?.parse().ok()?;
        let identity = Identity::of_manifest(work.manifest());
        let (title, kind, name) = (identity.to_string(), identity.kind.into(), identity.name.into());
        Some(Mate { key, title, kind, name, copy: context.copy_of(&work) })
    };
    removal::selected(context, cluster, &service.namespace, &selector).into_iter().filter_map(mate).collect()
}

/// None for a Service that selects no pods.
fn selector_of(service: &Object) -> Option<LabelSelector> {
    #[derive(Deserialize)]
    struct Service {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        selector: BTreeMap<String, String>,
    }
    let match_labels = service.parse_without_status::<Service>().ok()?.spec.selector;
    (!match_labels.is_empty()).then(|| LabelSelector { match_labels, ..LabelSelector::default() })
}

impl Mate {
    pub fn keeps_its_traffic(&self) -> bool {
        self.copy.is_living() && self.hold() != Some(Hold::Traffic) && self.pods() != Some(0)
    }

    fn has(&self, pod: &str) -> bool {
        is_pod_of(pod, &self.kind, &self.name)
    }

    fn is_leaving(&self) -> bool {
        self.hold() == Some(Hold::Replacement)
    }

    fn hold(&self) -> Option<Hold> {
        self.copy.kept.as_ref().map(|kept| kept.hold)
    }

    /// The most that it may have. None for a kind that does not say.
    fn pods(&self) -> Option<usize> {
        let MemberCopy { share, vitals, status, .. } = &self.copy;
        let counts = [share.map(i64::from), vitals.ready.map(i64::from), status["replicas"].as_i64()];
        usize::try_from(counts.into_iter().max()??).ok()
    }
}
