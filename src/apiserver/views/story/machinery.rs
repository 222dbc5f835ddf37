//! The steps of the kinds that the hub itself acts on.

use flotilla_api::condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::quota::FederatedResourceQuota;
use flotilla_api::karmada::service::{DERIVED_PREFIX, MultiClusterService};
use flotilla_api::object::Object;
use flotilla_api::well_known::{
    BINDINGS, CLUSTER_BINDINGS, CLUSTERS, FEDERATED_QUOTAS, IMPERSONATOR_ROLE, MULTI_CLUSTER_SERVICES, NAMESPACES,
    SERVICE_IMPORTS, SERVICES, WORKS, execution_namespace,
};
use flotilla_store::Cache;

use super::{Step, listed, propagation};

pub(super) fn steps(cache: &Cache, object: &Object) -> Vec<Step> {
    let key = &object.key;
    let steps = if key.collection == BINDINGS || key.collection == CLUSTER_BINDINGS {
        object.parse().ok().map(|binding| propagation::of_binding(cache, &binding))
    } else if key.collection == WORKS {
        object.parse().ok().map(|work| propagation::of_work(&work))
    } else if key.collection == CLUSTERS {
        Some(of_cluster(cache, &key.name))
    } else if key.collection == MULTI_CLUSTER_SERVICES {
        object.parse().ok().map(|service| of_service(cache, &service))
    } else if key.collection == FEDERATED_QUOTAS {
        object.parse().ok().map(|quota| of_quota(cache, &quota, &object.value()["status"]))
    } else if key.collection == SERVICE_IMPORTS {
        let derived = cache.get(&SERVICES.key(&key.namespace, &format!("{DERIVED_PREFIX}{}", key.name)));
        derived.map(|it| vec![Step::new("SyncDerivedServiceSucceed", format!("its Service is {}", it.key.name))])
    } else {
        None
    };
    steps.unwrap_or_default()
}

fn has_work(cache: &Cache, cluster: &str, carried: Identity) -> bool {
    cache.get(&WORKS.key(&execution_namespace(cluster), &carried.work_name())).is_some()
}

fn of_cluster(cache: &Cache, name: &str) -> Vec<Step> {
    let space = cache.get(&NAMESPACES.key("", &execution_namespace(name)));
    let made = space.map(|it| Step::new("CreateExecutionSpaceSucceed", format!("its Works are in {}", it.key.name)));
    let role =
        Identity { group: "rbac.authorization.k8s.io", kind: "ClusterRole", namespace: "", name: IMPERSONATOR_ROLE };
    let granted = Step::new("SyncImpersonationConfigSucceed", "it is told who may use its proxy");
    made.into_iter().chain(has_work(cache, name, role).then_some(granted)).collect()
}

fn of_service(cache: &Cache, MultiClusterService { spec, status, .. }: &MultiClusterService) -> Vec<Step> {
    let mut steps = Vec::new();
    for (kind, reason) in
        [("ServiceApplied", "SyncServiceSucceed"), ("EndpointSliceDispatched", "DispatchEndpointSliceSucceed")]
    {
        let done = condition::find(&status.conditions, kind).filter(|found| found.holds());
        steps.extend(done.map(|done| Step::new(reason, &done.message).since(done)));
    }
    let named = &spec.providers() | &spec.consumers();
    let unknown = Vec::from_iter(named.into_iter().filter(|name| cache.get(&CLUSTERS.key("", name)).is_none()));
    if !unknown.is_empty() {
        steps.push(Step::warning("ClusterNotFound", format!("no cluster is joined as {}", listed(unknown))));
    }
    steps
}

fn of_quota(cache: &Cache, quota: &FederatedResourceQuota, status: &serde_json::Value) -> Vec<Step> {
    let (namespace, name) = (&*quota.metadata.namespace, &*quota.metadata.name);
    let assigned = quota.spec.static_assignments.iter().map(|share| share.cluster_name.as_str());
    let sent =
        assigned.filter(|it| has_work(cache, it, Identity { group: "", kind: "ResourceQuota", namespace, name }));
    let reported = status.items(&["aggregatedStatus"]).iter().map(|item| item.text(&["clusterName"]));
    let mut steps = Vec::new();
    for (reason, words, clusters) in [
        ("SyncWorkSucceed", "its shares are sent to", Vec::from_iter(sent)),
        ("AggregateStatusSucceed", "its use is reported by", Vec::from_iter(reported)),
    ] {
        steps.extend((!clusters.is_empty()).then(|| Step::new(reason, format!("{words} {}", listed(clusters)))));
    }
    let counted = Step::new("CollectOverallStatusSucceed", "its use is counted over the fleet");
    steps.extend(status["overall"].is_object().then_some(counted));
    steps
}
