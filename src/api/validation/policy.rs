//! Propagation policies, as Karmada's webhook checks them. A namespaced policy never selects outside its namespace.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use super::metadata;
use super::syntax::QUALIFIED_NAME;
use crate::json_path::Template;
use crate::karmada::policy::EVERYTHING;

pub(super) fn propagation(policy: Field, old: Option<&Value>) {
    let spec = policy.get("spec");
    resource_selectors(policy);
    for selector in spec.get("resourceSelectors").items().filter(|selector| names_everything(*selector)) {
        for field in ["apiVersion", "kind"].map(|name| selector.get(name)).into_iter().filter(|it| !it.is(EVERYTHING)) {
            field.invalid("to select everything in a namespace, apiVersion and kind must both be *");
        }
        if !selector.get("name").is_empty() {
            selector.get("name").forbidden("a selector of everything takes only a namespace and a labelSelector");
        }
        if selector.get("namespace").is_empty() {
            selector.get("namespace").missing("a selector of everything needs a namespace");
        }
    }
    if spec.get("preemption").is("Always") {
        for name in
            spec.get("resourceSelectors").items().map(|selector| selector.get("name")).filter(|name| name.is_empty())
        {
            name.missing("a policy that preempts must name what it takes");
        }
    }
    placement(spec.get("placement"));
    failover(spec);
    super::rollout::terms(spec);
    if spec.get("adoptIfIdentical").is_true() && spec.get("conflictResolution").is("Overwrite") {
        spec.get("adoptIfIdentical")
            .invalid("cannot co-exist with conflictResolution: Overwrite, which adopts anything");
    }
    let suspension = spec.get("suspension");
    if suspension.get("dispatching").is_true()
        && !suspension.get("dispatchingOnClusters").get("clusterNames").is_empty()
    {
        suspension.invalid("dispatching cannot co-exist with dispatchingOnClusters.clusterNames");
    }
    super::unchanged(spec, old.map(|old| &old["spec"]), &["schedulerName"]);
}

pub(super) fn names_everything(selector: Field) -> bool {
    selector.get("apiVersion").is(EVERYTHING) || selector.get("kind").is(EVERYTHING)
}

pub(super) fn resource_selectors(policy: Field) {
    let own = policy.get("metadata").get("namespace");
    for selector in policy.get("spec").get("resourceSelectors").items() {
        if own.is_set() && selector.get("namespace").value != own.value {
            selector.get("namespace").invalid("must be the namespace of the policy");
        }
        metadata::selector(selector.get("labelSelector"));
    }
}

fn placement(placement: Field) {
    let (terms, scheduling) = (placement.get("clusterAffinities"), placement.get("replicaScheduling"));
    if placement.get("clusterAffinity").is_set() && !terms.is_empty() {
        placement.invalid("clusterAffinities cannot co-exist with clusterAffinity");
    }
    affinity(placement.get("clusterAffinity"));
    let mut names = HashSet::new();
    for term in terms.items() {
        named_affinity(term, &mut names);
        overflow(term, scheduling);
    }
    spread(placement.get("spreadConstraints"));
    for toleration in placement.get("clusterTolerations").items() {
        toleration.get("operator").one_of(&["", "Exists", "Equal"]);
    }
    scheduling
        .get("weightPreference")
        .get("staticWeightList")
        .items()
        .for_each(|weight| affinity(weight.get("targetCluster")));
    bounds(scheduling);
    let groups = placement.get("workloadAffinity");
    let [together, apart] = ["affinity", "antiAffinity"].map(|sort| groups.get(sort).present());
    let keys = [together, apart].map(|term| term.map(|term| term.get("groupByLabelKey")));
    keys.into_iter().flatten().for_each(|key| key.matches(QUALIFIED_NAME));
    if matches!(keys, [Some(one), Some(other)] if one.text() == other.text()) {
        groups.invalid("affinity and antiAffinity must not use the same groupByLabelKey");
    }
}

/// Karmada takes a malformed label selector and matches no cluster with it, which would empty them all.
pub(super) fn affinity(affinity: Field) {
    metadata::selector(affinity.get("labelSelector"));
    for term in affinity.get("fieldSelector").get("matchExpressions").items() {
        term.get("key").among(&["provider", "region", "zone"]);
        term.get("operator").among(&["In", "NotIn"]);
    }
}

fn named_affinity<'a>(term: Field<'a>, names: &mut HashSet<&'a str>) {
    let name = term.get("affinityName");
    name.matches(QUALIFIED_NAME);
    name.unique(names, name.text());
    affinity(term);
}

fn overflow(term: Field, scheduling: Field) {
    let overflow = term.get("overflowAffinities");
    if overflow.is_empty() {
        return;
    }
    let fills_up = scheduling.get("replicaDivisionPreference").is("Aggregated")
        || scheduling.get("weightPreference").get("dynamicWeight").is_set();
    if !scheduling.get("replicaSchedulingType").is("Divided") || !fills_up {
        overflow.invalid("can only be used together with dynamic weight or aggregated scheduling");
    }
    let selects = |name| term.get(name).value.is_object() || !term.get(name).is_empty();
    if !["labelSelector", "fieldSelector", "clusterNames", "exclude"].into_iter().any(selects) {
        overflow.invalid("can only be used by a term that selects clusters itself");
    }
    let mut names = HashSet::from([term.get("affinityName").text()]);
    overflow.items().for_each(|term| named_affinity(term, &mut names));
}

fn spread(constraints: Field) {
    let mut fields = HashSet::new();
    for constraint in constraints.items() {
        let (field, least, most) =
            (constraint.get("spreadByField"), constraint.get("minGroups"), constraint.get("maxGroups"));
        if !field.is_empty() {
            field.unique(&mut fields, field.text());
            if !constraint.get("spreadByLabel").is_empty() {
                constraint.invalid("spreadByLabel should not co-exist with spreadByField");
            }
        }
        constraint.get("spreadByLabel").optional(QUALIFIED_NAME);
        least.at_least(0);
        // Zero is no upper bound.
        if most.number() != 0 {
            most.at_least(least.number().max(0));
        }
    }
    if !fields.is_empty() && !fields.contains("cluster") {
        constraints.invalid("a spread by region, zone or provider also needs a constraint with spreadByField: cluster");
    }
}

fn bounds(scheduling: Field) {
    let bounds = scheduling.get("replicaBounds");
    if !bounds.is_empty() && !scheduling.get("replicaSchedulingType").is("Divided") {
        bounds.invalid("can only be used when replicaSchedulingType is Divided");
    }
    for bound in bounds.items() {
        affinity(bound.get("targetCluster"));
        bound.get("minReplicas").at_least(0);
        bound.get("maxReplicas").at_least(bound.get("minReplicas").number().max(0));
    }
}

fn failover(spec: Field) {
    let failover = spec.get("failover");
    if let Some(application) = failover.get("application").present() {
        if !spec.get("propagateDeps").is_true() {
            spec.get("propagateDeps").missing("must be true when application failover is set");
        }
        application.get("decisionConditions").get("tolerationSeconds").at_least(0);
        let grace = application.get("gracePeriodSeconds");
        grace.at_least(1);
        if !matches!(application.get("purgeMode").text(), "Gracefully" | "Graciously") {
            grace.forbid_if_set("only takes effect when purgeMode is Gracefully");
        }
    }
    for rule in ["application", "cluster"]
        .into_iter()
        .flat_map(|kind| failover.get(kind).get("statePreservation").get("rules").items())
    {
        rule.get("aliasLabelName").matches(QUALIFIED_NAME);
        if Template::parse(rule.get("jsonPath").text()).is_none() {
            rule.get("jsonPath").invalid("must have a path into the status, in braces, such as {.jobStatus.jobId}");
        }
    }
}
