//! What a template's binding should be. Pure: planning again from the result changes nothing.

mod choice;
pub mod claim;
mod demand;

use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{
    BINDING_FINALIZER, INDIVISIBLE, ORPHANED, ObjectReference, PREEMPTIBLE, PREEMPTS, Replicas, ResourceBinding,
    SchedulePriority, Suspension, TEMPLATE_DIGEST, WorkloadAffinityGroups,
};
use flotilla_api::karmada::dependencies::{DEPENDENCIES, Need};
use flotilla_api::karmada::placement::SpreadConstraint;
use flotilla_api::karmada::pod;
use flotilla_api::karmada::policy::{ConflictResolution, PropagationPolicy, RUN_ONCE};
use flotilla_api::karmada::quota::POD_LIMITS;
use flotilla_api::karmada::removal::PRUNE;
use flotilla_api::karmada::service::MULTI_CLUSTER_SERVICE;
use flotilla_api::object::OwnerReference;
use flotilla_api::well_known::TEMPLATE_GENERATION;
use serde_json::{Value, json};

pub use self::choice::{Choice, Step, choose};
pub use self::demand::{Demand, Dependent, Tally};

/// On a template that a lazy policy has claimed but not yet bound: the digest that its content must move away from.
pub const DEFERRED: &str = "flotilla.io/deferred-at";

/// A policy's claim, with what the interpreter made of the template.
pub struct Claim<'a> {
    pub policy: &'a PropagationPolicy,
    pub replicas: Option<Replicas>,
    pub needs: Vec<Need>,
}

/// What of a template may travel: no status, and of its metadata only the name and the user's labels and annotations.
pub fn content(mut template: Value) -> Value {
    let generation = template.at(&["metadata", "generation"]).as_i64();
    template.unset(&["status"]);
    template
        .map_mut(&["metadata"])
        .retain(|key, _| matches!(key.as_str(), "name" | "namespace" | "labels" | "annotations"));
    for note in [DEFERRED, "kubectl.kubernetes.io/last-applied-configuration"] {
        template.unset(&["metadata", "annotations", note]);
    }
    template
        .set(&["metadata", "annotations", TEMPLATE_GENERATION], generation.map(|generation| generation.to_string()));
    claim::mark(&mut template, None);
    template
}

pub fn content_digest(template: &Value) -> String {
    digest::of(&content(template.clone()))
}

/// The binding that `old` should become. `digest` is that of the template's content.
pub fn binding(
    old: Option<&ResourceBinding>,
    template: &Value,
    digest: &str,
    claim: Option<Claim>,
    demand: &Demand,
) -> Value {
    let mut binding = old.cloned().unwrap_or_default();
    let policy = claim.as_ref().map(|claim| claim.policy);
    binding.spec.required_by.clone_from(&demand.required_by);
    match claim {
        Some(claim) => take_terms(&mut binding, claim),
        None if binding.spec.placement.is_none() => inherit_terms(&mut binding, demand),
        None => {}
    }
    if policy.is_some() {
        let limits = Some(&template["spec"]).filter(|_| binding.spec.is_workload()).map(pod::limits_in);
        binding.metadata.annotations.remove(POD_LIMITS);
        let text = limits.filter(|all| !all.is_empty()).map(|all| json!(all).to_string());
        binding.metadata.annotations.extend(text.map(|text| (POD_LIMITS.into(), text)));
    }
    if let Some(policy) = policy {
        binding.spec.workload_affinity_groups = groups(policy, template);
    }
    let runs_once = template.annotation(RUN_ONCE) == Some("true");
    if let Some(placement) = binding.spec.placement.as_mut().filter(|_| runs_once && policy.is_some()) {
        let one =
            SpreadConstraint { spread_by_field: "cluster".into(), min_groups: 1, max_groups: 1, ..Default::default() };
        // The others stay, since they also keep out the clusters that are in none of their groups.
        let constraints = &mut placement.spread_constraints;
        constraints.retain(|constraint| constraint.spread_by_field != "cluster");
        constraints.iter_mut().for_each(|constraint| (constraint.min_groups, constraint.max_groups) = (1, 1));
        constraints.push(one);
    }
    let orphaned = policy.is_none() && binding.spec.placement.is_some();
    if !orphaned || !demand.required_by.is_empty() {
        point_at(&mut binding, template, digest);
    }
    let mut binding = json!(binding);
    binding.set(&["metadata", "labels", ORPHANED], orphaned.then_some("true"));
    // Each part of an Indexed Job would count from 0.
    let is_indexed = template["apiVersion"] == "batch/v1" && template["spec"]["completionMode"] == "Indexed";
    // A lone component is counted as replicas, but no cluster can be given a part of it.
    let is_whole = binding.items(&["spec", "components"]).len() == 1;
    binding.set(&["metadata", "annotations", INDIVISIBLE], (is_indexed || is_whole || runs_once).then_some("true"));
    // A wish to prune it that was never carried out must not wait for the next time.
    if !orphaned {
        binding.unset(&["metadata", "annotations", PRUNE]);
    }
    claim::mark(&mut binding, policy);
    binding
}

/// A binding whose terms must stay as they are for now, with its policy and its dependents brought up to date.
pub fn waiting(mut binding: Value, policy: Option<&PropagationPolicy>, demand: &Demand) -> Value {
    binding.set(&["spec", "requiredBy"], (!demand.required_by.is_empty()).then(|| json!(demand.required_by)));
    claim::mark(&mut binding, policy);
    binding
}

fn take_terms(binding: &mut ResourceBinding, Claim { policy, replicas, needs }: Claim) {
    let (spec, terms) = (&mut binding.spec, &policy.spec);
    spec.placement = Some(terms.placement.clone());
    spec.propagate_deps = terms.propagate_deps;
    spec.scheduler_name.clone_from(&terms.scheduler_name);
    spec.failover.clone_from(&terms.failover);
    spec.conflict_resolution = terms.conflict_resolution;
    // A MultiClusterService has no way to say, so what a policy said before it stands.
    if policy.kind != MULTI_CLUSTER_SERVICE {
        spec.preserve_resources_on_deletion = terms.preserve_resources_on_deletion;
        spec.rollout.clone_from(&terms.rollout);
        spec.volume_policy = terms.volume_policy;
        (spec.drift_policy, spec.adopt_if_identical) = (terms.drift_policy, terms.adopt_if_identical);
    }
    let Replicas { count, requirements, components } = replicas.unwrap_or_default();
    (spec.replicas, spec.replica_requirements, spec.components) = (count, requirements, components);
    // Suspended scheduling is not the policy's to set: queueing systems write it on the binding.
    let scheduling = spec.suspension.as_ref().and_then(|suspension| suspension.scheduling);
    let suspension = Suspension { policy: terms.suspension.clone().unwrap_or_default(), scheduling };
    spec.suspension = Some(suspension).filter(|suspension| *suspension != Suspension::default());
    binding.metadata.annotations.remove(DEPENDENCIES);
    binding.metadata.annotations.extend((!needs.is_empty()).then(|| (DEPENDENCIES.into(), json!(needs).to_string())));
}

/// A template that lacks a term's label is in no group of that sort.
fn groups(policy: &PropagationPolicy, template: &Value) -> Option<WorkloadAffinityGroups> {
    let terms = policy.spec.placement.workload_affinity.as_ref()?;
    let [affinity_group, anti_affinity_group] = [&terms.affinity, &terms.anti_affinity].map(|term| {
        let key = term.as_ref().map(|term| &term.group_by_label_key);
        key.and_then(|key| Some(format!("{key}={}", template.label(key)?))).unwrap_or_default()
    });
    Some(WorkloadAffinityGroups { affinity_group, anti_affinity_group }).filter(|it| *it != Default::default())
}

/// Gives a binding the terms of the PriorityClass that its policy names, or none.
pub fn prioritise(binding: &mut Value, class: Option<&Value>) {
    let priority = class.map(|class| SchedulePriority { priority: class["value"].as_i64().unwrap_or(0) as i32 });
    binding.set(&["spec", "schedulePriority"], priority.map(|it| json!(it)));
    let may_preempt = class.is_some_and(|class| class["preemptionPolicy"] != "Never");
    let may_be_preempted = class.is_some_and(|class| class.annotation(PREEMPTIBLE) == Some("true"));
    for (mark, is_set) in [(PREEMPTS, may_preempt), (PREEMPTIBLE, may_be_preempted)] {
        binding.set(&["metadata", "annotations", mark], is_set.then_some("true"));
    }
}

fn inherit_terms(binding: &mut ResourceBinding, demand: &Demand) {
    binding.spec.conflict_resolution =
        if demand.overwrites { ConflictResolution::Overwrite } else { ConflictResolution::Abort };
    binding.spec.adopt_if_identical = !demand.overwrites && demand.adopts;
    binding.spec.rollout.clone_from(&demand.rollout);
    binding.spec.drift_policy = demand.drift_policy;
    // Never taken back: a workload that has gone from the hub may have been preserved, and still be using this.
    binding.spec.preserve_resources_on_deletion = binding.spec.preserve_resources_on_deletion.max(demand.preserves);
}

fn point_at(binding: &mut ResourceBinding, template: &Value, digest: &str) {
    let text = |path: &[&str]| template.text(path).to_owned();
    let (meta, held) = (&mut binding.metadata, &binding.spec.resource);
    let mut resource = ObjectReference {
        api_version: text(&["apiVersion"]),
        kind: text(&["kind"]),
        namespace: template.namespace().into(),
        name: template.name().into(),
        uid: text(&["metadata", "uid"]),
        resource_version: text(&["metadata", "resourceVersion"]),
    };
    // A new status gives the template a new version too, but nothing to send.
    if meta.annotations.insert(TEMPLATE_DIGEST.into(), digest.into()).as_deref() == Some(digest)
        && held.uid == resource.uid
    {
        resource.resource_version.clone_from(&held.resource_version);
    }
    let ObjectReference { api_version, kind, name, uid, .. } = resource.clone();
    meta.owner_references =
        vec![OwnerReference { api_version, kind, name, uid, controller: Some(true), block_owner_deletion: Some(true) }];
    if !meta.finalizers.iter().any(|held| held == BINDING_FINALIZER) {
        meta.finalizers.push(BINDING_FINALIZER.into());
    }
    binding.spec.resource = resource;
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template(version: &str, data: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": data},
               "metadata": {"namespace": "shop", "name": "conf", "uid": "u", "resourceVersion": version}})
    }

    fn plan(old: Option<&Value>, template: &Value, policy: Option<&PropagationPolicy>) -> Value {
        let old = old.map(|old| serde_json::from_value(old.clone()).unwrap());
        let claim = policy.map(|policy| Claim { policy, replicas: None, needs: Vec::new() });
        binding(old.as_ref(), template, &content_digest(template), claim, &Demand::default())
    }

    #[test]
    fn only_a_change_of_content_changes_the_binding() {
        let policy = PropagationPolicy::default();
        let first = plan(None, &template("1", "x"), Some(&policy));
        let mut marked = template("2", "x");
        marked["status"] = json!({"ready": true});
        claim::mark(&mut marked, Some(&policy));
        assert_eq!(plan(Some(&first), &marked, Some(&policy)), first);
        assert_eq!(plan(Some(&first), &template("3", "y"), Some(&policy))["spec"]["resource"]["resourceVersion"], "3");
    }

    #[test]
    fn a_binding_without_its_policy_keeps_its_spec_and_is_marked() {
        let mut bound = plan(None, &template("1", "x"), Some(&PropagationPolicy::default()));
        bound["spec"]["clusters"] = json!([{"name": "one"}]);
        let orphan = plan(Some(&bound), &template("2", "y"), None);
        assert_eq!(
            (&orphan["spec"], orphan.label(ORPHANED), claim::holder(&orphan)),
            (&bound["spec"], Some("true"), None)
        );
        assert_eq!(plan(Some(&orphan), &template("2", "y"), None), orphan);
    }
}
