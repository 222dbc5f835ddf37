//! FederatedResourceQuotas: sends each member its static share as a ResourceQuota, and reports what is in use.
//!
//! The scheduler enforces `spec.overall`, by the [`Ledger`].

mod ledger;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::quota::{Assignment, FederatedResourceQuota, NAME_LABEL, NAMESPACE_LABEL};
use flotilla_api::karmada::removal::{Fate, Reason, Removal};
use flotilla_api::karmada::resources::ResourceList;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::quantity::Quantity;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{
    BINDINGS, CLUSTERS, FEDERATED_QUOTAS, NAMESPACES, SYSTEM_LABEL, WORKS, cluster_of_namespace, execution_namespace,
};
use flotilla_queue::Queue;
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::ledger::{Ledger, has_quota};
pub use self::warnings::QuotaWarnings;
use crate::works::{self, Wanted};
use crate::{Context, WORKERS, links, overrides, removal, trouble};

/// Bindings change in bursts, and one status is enough for each.
const GATHER: Duration = Duration::from_millis(200);

pub async fn run(context: Arc<Context>) {
    let queue = Queue::<ObjectKey>::new("quotas");
    let (noticed, seen) = (queue.clone(), context.clone());
    let _observer = context.registry.cache().observe_from(&[FEDERATED_QUOTAS, WORKS], move |change| {
        let key = change.key();
        let revisit = |namespace: &str| {
            let all = seen.registry.cache().snapshot(&FEDERATED_QUOTAS);
            let within = all.range(Some(namespace).filter(|name| !name.is_empty()), None);
            within.for_each(|quota| noticed.add_after(quota.key.clone(), GATHER));
        };
        if key.collection == FEDERATED_QUOTAS {
            noticed.add(key.clone());
        } else if key.collection == BINDINGS {
            revisit(&key.namespace);
        } else if key.collection == WORKS {
            change.new.iter().chain(&change.old).filter_map(|work| quota_of(work)).for_each(|key| noticed.add(key));
        } else if key.collection == NAMESPACES && cluster_of_namespace(&key.name).is_some()
            || overrides::cluster_looks_different(change)
        {
            revisit("");
        } else if let Some(namespace) = seen.tenants.concerned(change) {
            revisit(namespace);
        }
    });
    trouble::run(&context.registry, &queue, WORKERS, |key| reconcile(&context, key)).await;
}

fn quota_of(work: &Object) -> Option<ObjectKey> {
    let labels = &work.meta.labels;
    Some(FEDERATED_QUOTAS.key(labels.value_of(NAMESPACE_LABEL)?, labels.value_of(NAME_LABEL)?))
}

async fn reconcile(context: &Context, key: ObjectKey) -> Result<(), ApiError> {
    let (cache, ObjectKey { namespace, name, .. }) = (context.registry.cache(), &key);
    let object = cache.get(&key).filter(|object| !object.is_deleting());
    let quota =
        object.as_ref().map(|it| it.parse::<FederatedResourceQuota>()).transpose().map_err(ApiError::internal)?;
    let spec = quota.unwrap_or_default().spec;
    let work_name = Identity { group: "", kind: "ResourceQuota", namespace, name }.work_name();
    let (mut existing, tenancy) = (context.works.named(&work_name), context.tenants.now());
    let mut reports = BTreeMap::new();
    for Assignment { cluster_name, hard } in &spec.static_assignments {
        let space = execution_namespace(cluster_name);
        let is_open = cache.get(&NAMESPACES.key("", &space)).is_some_and(|space| !space.is_deleting());
        let cluster = context.clusters.get(&CLUSTERS.key("", cluster_name));
        if !is_open || cluster.is_none_or(|cluster| tenancy.of(namespace).bar(&cluster).is_some()) {
            continue;
        }
        let old = existing.remove(cluster_name);
        if old.as_ref().is_some_and(|old| old.is_deleting() || links::binding_of(old).is_some()) {
            continue;
        }
        reports.extend(old.as_deref().and_then(report).map(|report| (cluster_name, report)));
        let manifest = json!({
            "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": namespace, "name": name}, "spec": {"hard": hard},
        });
        let labels = [(NAMESPACE_LABEL, &**namespace), (NAME_LABEL, name), (SYSTEM_LABEL, "true")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        let wanted = Wanted { manifest, labels, ..Wanted::default() };
        works::write(context, &WORKS.key(&space, &work_name), old.as_ref(), wanted).await?;
    }
    for work in existing.values().filter(|work| !work.is_deleting() && quota_of(work).is_some()) {
        removal::remove(context, work, Removal { reason: Reason::OwnerDeleted, fate: Fate::Delete }).await?;
    }

    let Some((object, budget)) = object.zip(context.quotas.budget(namespace)) else { return Ok(()) };
    // As in Karmada, the members' word counts for what they have shares of, and the hub lists only what is in use.
    let used = spec.overall.keys().filter_map(|resource| {
        let reported = reports.values().filter_map(|report| report.used.get(resource).copied()).reduce(|a, b| a + b);
        let counted = || budget.used.get(resource).filter(|used| *used != Quantity::default());
        Some((resource.clone(), reported.or_else(counted)?))
    });
    let mut status = json!({"overall": spec.overall, "overallUsed": ResourceList::from_iter(used)});
    let each = reports.iter().map(|(cluster, it)| json!({"clusterName": cluster, "hard": it.hard, "used": it.used}));
    status.set(&["aggregatedStatus"], Some(Vec::from_iter(each)).filter(|all| !all.is_empty()));
    context.registry.set_status(&object, status).await.map(drop)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    hard: ResourceList,
    used: ResourceList,
}

fn report(work: &Object) -> Option<Report> {
    Report::deserialize(work.status::<Value>().ok()?["manifestStatuses"].get(0)?.get("status")?).ok()
}
