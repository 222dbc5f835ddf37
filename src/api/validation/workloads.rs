//! The kinds that keep pods running, and those that scale and protect them.

use serde_json::Value;

use super::field::Field;
use super::syntax::{DNS_LABEL, PATH_SEGMENT};
use super::{metadata, pod, resources, volumes};
use crate::json::Json;

pub(super) fn deployment(spec: Field, old: Option<&Value>) {
    replica_set(spec, old);
    spec.get("revisionHistoryLimit").at_least(0);
    let deadline = spec.get("progressDeadlineSeconds");
    if deadline.number() <= spec.get("minReadySeconds").number() || deadline.number() < 0 {
        deadline.invalid("must be greater than minReadySeconds");
    }
    let (strategy, rolling) = (spec.get("strategy"), spec.get("strategy").get("rollingUpdate"));
    match strategy.get("type").text() {
        "Recreate" => rolling.forbid_if_set("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            if [pod_count(rolling.get("maxUnavailable"), true), pod_count(rolling.get("maxSurge"), false)] == [0, 0] {
                rolling.get("maxUnavailable").invalid("may not be 0 when `maxSurge` is 0");
            }
        }
        _ => strategy.showing(strategy.get("type").value).among(&["Recreate", "RollingUpdate"]),
    }
}

pub(super) fn replica_set(spec: Field, old: Option<&Value>) {
    spec.get("selector").require();
    selected_template(spec, &[]);
    super::unchanged(spec, old.map(|old| &old["spec"]), &["selector"]);
}

pub(super) fn daemon_set(spec: Field, old: Option<&Value>) {
    selected_template(spec, &[]);
    super::unchanged(spec, old.map(|old| &old["spec"]), &["selector"]);
    spec.get("revisionHistoryLimit").at_least(0);
    let (strategy, rolling) = (spec.get("updateStrategy"), spec.get("updateStrategy").get("rollingUpdate"));
    strategy.showing(strategy.get("type").value).among(&["RollingUpdate", "OnDelete"]);
    if strategy.get("type").is("RollingUpdate") {
        match ["maxUnavailable", "maxSurge"].map(|name| pod_count(rolling.get(name), true) != 0) {
            [true, true] => rolling.get("maxSurge").invalid("may not be set when maxUnavailable is non-zero"),
            [false, false] => rolling.get("maxUnavailable").missing("cannot be 0 when maxSurge is 0"),
            _ => {}
        }
    }
}

pub(super) fn stateful_set(spec: Field, old: Option<&Value>) {
    const MUTABLE: [&str; 7] = [
        "replicas",
        "ordinals",
        "template",
        "updateStrategy",
        "revisionHistoryLimit",
        "persistentVolumeClaimRetentionPolicy",
        "minReadySeconds",
    ];
    spec.get("selector").require();
    selected_template(spec, spec.value.items(&["volumeClaimTemplates"]));

    spec.get("podManagementPolicy").one_of(&["OrderedReady", "Parallel"]);
    spec.get("ordinals").get("start").at_least(0);
    for name in ["whenDeleted", "whenScaled"] {
        spec.get("persistentVolumeClaimRetentionPolicy").get(name).one_of(&["Retain", "Delete"]);
    }
    let (strategy, rolling) = (spec.get("updateStrategy"), spec.get("updateStrategy").get("rollingUpdate"));
    strategy.showing(strategy.get("type").value).among(&["RollingUpdate", "OnDelete"]);
    match strategy.get("type").text() {
        "OnDelete" => rolling.forbid_if_set("only allowed for updateStrategy 'RollingUpdate'"),
        "RollingUpdate" => rolling.get("partition").at_least(0),
        _ => {}
    }
    let Some(old) = old.map(|old| &old["spec"]) else {
        spec.get("serviceName").optional(DNS_LABEL);
        return spec.get("volumeClaimTemplates").items().for_each(|claim| volumes::claim_spec(claim.get("spec")));
    };
    let names = [old, spec.value].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    if let Some(name) =
        names.filter(|name| !MUTABLE.contains(&name.as_str())).find(|name| old[name] != spec.value[name])
    {
        spec.forbidden(format_args!(
            "{name} is immutable: updates to a StatefulSet may change only {}",
            MUTABLE.join(", ")
        ));
    }
}

pub(super) fn replication_controller(spec: Field) {
    let (selector, template) = (spec.get("selector"), spec.get("template"));
    selector.require();
    if template.require() {
        let labels = template.get("metadata").get("labels");
        if selector.entries().any(|(key, value)| labels.key(key).value != value.value) {
            labels.invalid("`selector` does not match template `labels`");
        }
        lasting_pods(spec, &[]);
    }
}

fn selected_template(spec: Field, claims: &[Value]) {
    let (selector, labels) = (spec.get("selector"), spec.get("template").get("metadata").get("labels"));
    if selector.is_set() && selector.is_empty() {
        selector.invalid("an empty selector would select every pod");
    }
    if selector.passes(metadata::selector) && !metadata::selects(selector, labels) {
        labels.invalid("`selector` does not match template `labels`");
    }
    lasting_pods(spec, claims);
}

fn lasting_pods(spec: Field, claims: &[Value]) {
    spec.get("replicas").at_least(0);
    spec.get("minReadySeconds").at_least(0);
    pod::template(spec.get("template"), claims);
    let pod = spec.get("template").get("spec");
    pod.get("restartPolicy").one_of(&["Always"]);
    pod.get("activeDeadlineSeconds").forbid_if_set("is supported only for pods that run to completion");
}

/// Checks a number of pods or a percentage of them, and returns the figure. `capped` holds a percentage to 100.
fn pod_count(count: Field, capped: bool) -> i64 {
    count.at_least(0);
    let Some(text) = count.value.as_str() else { return count.number() };
    let digits = text.strip_suffix('%').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
    let percent = digits.and_then(|digits| digits.parse().ok());
    match percent {
        None => count.invalid("must be a number without quotes, or a percentage such as '25%'"),
        Some(101..) if capped => count.invalid("must not be greater than 100%"),
        Some(_) => {}
    }
    percent.unwrap_or(0)
}

pub(super) fn revision(revision: Field, old: Option<&Value>) {
    if !revision.get("data").is_set() {
        revision.get("data").missing("");
    }
    revision.get("revision").at_least(0);
    super::unchanged(revision, old, &["data"]);
}

pub(super) fn disruption_budget(spec: Field) {
    let bounds = ["minAvailable", "maxUnavailable"].map(|name| spec.get(name));
    if bounds.iter().all(|bound| bound.is_set()) {
        spec.invalid("minAvailable and maxUnavailable cannot be both set");
    }
    for bound in bounds {
        pod_count(bound, true);
    }
    metadata::selector(spec.get("selector"));
    spec.get("unhealthyPodEvictionPolicy").one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}

pub(super) fn autoscaler(spec: Field) {
    let (least, most) = (spec.get("minReplicas"), spec.get("maxReplicas"));
    least.at_least(1);
    if most.number() < least.number().max(1) {
        most.invalid("must be at least 1, and at least `minReplicas`");
    }
    let target = spec.get("scaleTargetRef");
    target.get("kind").required(PATH_SEGMENT);
    target.get("name").required(PATH_SEGMENT);
    if !target.get("apiVersion").text().contains('/') && !target.get("kind").is("ReplicationController") {
        target.get("apiVersion").invalid("must name an API group, as apps/v1 does");
    }
    spec.get("metrics").items().for_each(metric);
    for rules in ["scaleUp", "scaleDown"].map(|name| spec.get("behavior").get(name)) {
        rules.get("stabilizationWindowSeconds").between(0, 3600);
        rules.get("selectPolicy").one_of(&["Disabled", "Max", "Min"]);
        for policy in rules.get("policies").items() {
            policy.get("type").among(&["Percent", "Pods"]);
            policy.get("value").at_least(1);
            policy.get("periodSeconds").between(1, 1800);
        }
    }
}

fn metric(metric: Field) {
    let types = ["ContainerResource", "External", "Object", "Pods", "Resource"];
    metric.get("type").required_one_of(&types);
    for (kind, name) in types.into_iter().zip(["containerResource", "external", "object", "pods", "resource"]) {
        let source = metric.get(name);
        if !source.is_set() {
            if metric.get("type").is(kind) {
                source.missing("must populate information for the given metric source");
            }
            continue;
        }
        let (target, of_resource) = (source.get("target"), kind.ends_with("Resource"));
        if of_resource { source } else { source.get("metric") }.get("name").require();
        target.get("type").required_one_of(&["AverageValue", "Utilization", "Value"]);
        target.get("averageUtilization").at_least(1);
        ["value", "averageValue"].into_iter().for_each(|amount| resources::positive(target.get(amount)));
        match ["averageUtilization", "averageValue"].map(|amount| target.get(amount).is_set()) {
            [false, false] if of_resource => {
                target.get("averageUtilization").missing("must set either a value or a utilization")
            }
            [_, false] if kind == "Pods" => target.get("averageValue").missing(""),
            [true, true] if of_resource => {
                target.get("averageValue").forbidden("may not set both a value and a utilization")
            }
            _ => {}
        }
    }
}
