//! The steps from a template to its copies.

use std::collections::BTreeSet;

use flotilla_api::condition;
use flotilla_api::karmada::binding::{FULLY_APPLIED, ResourceBinding, SCHEDULED, binding_key};
use flotilla_api::karmada::dependencies::{DEPENDENCIES, Need};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::ConflictResolution;
use flotilla_api::karmada::work::{APPLIED, DISPATCHED, SUSPENDED, Work};
use flotilla_api::well_known::{CLUSTER_POLICY_NAME, POLICY_NAME, WORKS, execution_namespace};
use flotilla_store::Cache;

use super::{Step, listed};

/// How many Works or dependents are read for one answer.
const MOST_READ: usize = 100;

pub(super) fn of_template(cache: &Cache, binding: &ResourceBinding) -> Vec<Step> {
    let ResourceBinding { metadata, spec, .. } = binding;
    let mut steps = Vec::new();
    for (mark, kind) in [(POLICY_NAME, "PropagationPolicy"), (CLUSTER_POLICY_NAME, "ClusterPropagationPolicy")] {
        let claimant = metadata.annotations.get(mark);
        steps.extend(claimant.map(|name| Step::new("ApplyPolicySucceed", format!("the {kind} {name} claims it"))));
    }
    if spec.is_workload() {
        let pods = spec.components.iter().map(|part| part.replicas).reduce(i32::saturating_add);
        steps.push(Step::new("GetReplicasSucceed", format!("replicas to place: {}", pods.unwrap_or(spec.replicas))));
    }
    steps.extend(needs(binding).map(|needs| Step::new("GetDependenciesSucceed", format!("it needs {needs}"))));
    let overrides = overrides(cache, binding);
    if !overrides.is_empty() {
        steps.push(Step::new("ApplyOverridePolicySucceed", format!("changed by the overrides {}", listed(overrides))));
    }
    steps.iter_mut().for_each(|step| step.time.clone_from(&metadata.creation_timestamp));
    steps.extend(delivery(binding));
    steps
}

pub(super) fn of_binding(cache: &Cache, binding: &ResourceBinding) -> Vec<Step> {
    let mut steps = delivery(binding);
    let followers = needs(binding).zip(condition::find(&binding.status.conditions, SCHEDULED).filter(|it| it.holds()));
    steps.extend(followers.map(|(needs, scheduled)| {
        Step::new("SyncScheduleResultToDependenciesSucceed", format!("it is followed by {needs}")).since(scheduled)
    }));
    steps.extend(disagreement(cache, binding));
    steps
}

pub(super) fn of_work(Work { spec, status, .. }: &Work) -> Vec<Step> {
    let mut steps = vec![Step::new(
        "WorkDispatching",
        match spec.suspend_dispatching {
            Some(true) => SUSPENDED,
            _ => DISPATCHED,
        },
    )];
    if let Some(applied) = condition::find(&status.conditions, APPLIED).filter(|applied| applied.holds()) {
        steps.push(Step::new("SyncSucceed", "the member has taken it").since(applied));
        for reported in status.manifest_statuses.iter().take(1) {
            let told = reported.status.as_ref().map(|_| Step::new("ReflectStatusSucceed", "its status is on the hub"));
            let judged = reported.health.map(|it| Step::new("InterpretHealthSucceed", format!("its health is {it:?}")));
            steps.extend(told.into_iter().chain(judged).map(|step| step.since(applied)));
        }
    }
    steps
}

fn delivery(ResourceBinding { spec, status, .. }: &ResourceBinding) -> Vec<Step> {
    let holding = |kind| condition::find(&status.conditions, kind).filter(|found| found.holds());
    let mut steps = Vec::new();
    if let Some(scheduled) = holding(SCHEDULED) {
        let places = spec.clusters.iter().map(|target| match target.replicas {
            0 => target.name.clone(),
            replicas => format!("{} ({replicas})", target.name),
        });
        let step = Step::new("ScheduleBindingSucceed", format!("placed in {}", listed(places))).since(scheduled);
        steps.push(Step { time: status.last_scheduled_time.clone().or(step.time), ..step });
    }
    if let Some(applied) = holding(FULLY_APPLIED) {
        let places = listed(status.aggregated_status.iter().map(|item| &item.cluster_name));
        steps.push(Step::new("SyncWorkSucceed", format!("applied in {places}")).since(applied));
        steps.push(Step::new("AggregateStatusSucceed", format!("its status sums up {places}")).since(applied));
    }
    steps
}

fn needs(binding: &ResourceBinding) -> Option<String> {
    let needs: Vec<Need> = serde_json::from_str(binding.metadata.annotations.get(DEPENDENCIES)?).ok()?;
    Some(listed(needs.iter().map(|need| format!("{} {}", need.kind, need.name).trim_end().to_owned())))
}

fn overrides(cache: &Cache, binding: &ResourceBinding) -> BTreeSet<String> {
    let name = Identity::of(&binding.spec.resource).work_name();
    let keys = binding.spec.targets().into_iter().map(|cluster| WORKS.key(&execution_namespace(cluster), &name));
    let works = keys.take(MOST_READ).filter_map(|key| cache.get(&key)?.parse_without_status::<Work>().ok());
    works.flat_map(|work| flotilla_plan::overrides::names_in(&work.metadata.annotations)).collect()
}

/// Where the workloads that bring a dependency along have policies that differ about it.
fn disagreement(cache: &Cache, binding: &ResourceBinding) -> Option<Step> {
    let users = binding.spec.required_by.iter().filter(|_| binding.is_only_a_dependency()).take(MOST_READ);
    let users = users.filter_map(|user| cache.get(&binding_key(&user.namespace, &user.name))?.parse().ok());
    let users: Vec<ResourceBinding> = users.collect();
    let differ = |of: fn(&ResourceBinding) -> bool| users.iter().any(of) && !users.iter().all(of);
    let faults = [
        (differ(|it| it.spec.conflict_resolution == ConflictResolution::Overwrite))
            .then_some("ConflictResolution conflicted (Overwrite vs Abort)"),
        (differ(|it| it.spec.preserve_resources_on_deletion == Some(true)))
            .then_some("PreserveResourcesOnDeletion conflicted (true vs false)"),
    ];
    let faults = Vec::from_iter(faults.into_iter().flatten());
    let message = format!("Its workloads' policies differ, and the first of each pair holds: {}", faults.join("; "));
    (!faults.is_empty()).then(|| Step::warning("DependencyPolicyConflict", message))
}
