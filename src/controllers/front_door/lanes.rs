//! Finds the Services by which a front door reaches a copy, and who else is behind them in its cluster.

use std::collections::BTreeMap;

use flotilla_api::json::Json;
use flotilla_api::karmada::endpoints::{Group, Report};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Hold, Withdrawal};
use flotilla_api::karmada::service::{CLUSTER_LABEL, GROUP as MULTI_CLUSTER, SERVICE_LABEL, VIA_LABEL};
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::mcs::IMPORT_ONLY;
use flotilla_api::object::Object;
use flotilla_api::references;
use flotilla_api::selector::{LabelSelector, Labels};
use flotilla_api::well_known::{ENDPOINT_SLICES, MULTI_CLUSTER_SERVICES, SERVICES, WORKS, execution_namespace};
use flotilla_plan::MemberCopy;
use flotilla_plan::withdrawal::{Lane, Lanes};
use serde::Deserialize;

use crate::{Context, removal};

/// A workload behind a Service.
pub(super) struct Mate {
    key: ObjectKey,
    title: String,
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
        services: services_before(context, cluster, &parsed),
        since: String::new(),
    });
    let lane = |name: &String| {
        watch(&super::key());
        let (door, flow) = context.front_doors.flow(&withdrawal.question(name, cluster))?;
        let service = SERVICES.key(&withdrawal.namespace, name);
        let mates = if is_workload { behind_watching(context, &service, cluster, &watch) } else { Vec::new() };
        // One that stays settles the matter, whoever else leaves.
        let others = mates.into_iter().filter(|mate| mate.key != work.key && mate.keeps_its_traffic());
        let lane = match others.min_by_key(Mate::is_leaving) {
            Some(mate) => Lane::Shared { is_leaving: mate.is_leaving(), with: mate.title },
            None => Lane::Own { door, flow },
        };
        Some((name.clone(), lane))
    };
    let services = withdrawal.services.iter().filter_map(lane).collect();
    Lanes { namespace: withdrawal.namespace, services }
}

/// The routed Services that lose the cluster when the copy goes, or may.
fn services_before(context: &Context, cluster: &str, work: &Work) -> Vec<String> {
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
    let its_own = routed.filter(|service| selects(service) && !has_strangers(context, &service.key, cluster));
    its_own.map(|service| service.key.name.to_string()).collect()
}

/// Whether more pods are ready behind a Service than the hub's workloads account for. The rest are the member's own.
fn has_strangers(context: &Context, service: &ObjectKey, cluster: &str) -> bool {
    let slices = context.registry.cache().snapshot(&ENDPOINT_SLICES);
    let labels = [(SERVICE_LABEL, &*service.name), (CLUSTER_LABEL, cluster)];
    let is_its = |slice: &Object| {
        labels.iter().all(|(key, value)| slice.meta.labels.value_of(key) == Some(*value))
            && slice.meta.labels.value_of(VIA_LABEL).is_some_and(|via| via.trim_start_matches(IMPORT_ONLY) == "Pods")
    };
    let own = slices.range(Some(&service.namespace), None).filter(|slice| is_its(slice));
    let ready = Report::new(own.filter_map(|slice| slice.parse::<Group>().ok())).ready_pods();
    let known: Option<usize> = behind(context, service, cluster).iter().map(Mate::pods).sum();
    known.is_some_and(|known| ready > known)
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
        Some(Mate { key, title: Identity::of_manifest(work.manifest()).to_string(), copy: context.copy_of(&work) })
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
