//! FederatedHPAs and CronFederatedHPAs. The first has a HorizontalPodAutoscaler's rules, and more: no member will
//! check it again.

use std::collections::HashSet;

use jiff::Timestamp;

use super::field::Field;
use super::syntax::PATH_SEGMENT;
use super::{metadata, workloads};
use crate::karmada::autoscaling::{COMBINE, GROUP, combinations, is_federated_hpa};
use crate::resource::group_and_version;
use crate::schedule::{BadSchedule, Schedule};

/// Each metric is a request to every member, in every period.
const MOST_METRICS: usize = 32;
const MOST_RULES: usize = 100;

pub(super) fn federated(object: Field) {
    let spec = object.get("spec");
    workloads::autoscaler(spec);
    spec.get("metrics").at_most_items(MOST_METRICS);
    spec.get("metrics").items().for_each(metric);
    for rules in ["scaleUp", "scaleDown"].map(|name| spec.get("behavior").get(name)) {
        if rules.is_set() {
            rules.get("policies").require();
        }
        if rules.get("tolerance").quantity().is_some_and(|tolerance| tolerance.is_negative()) {
            rules.get("tolerance").invalid("must be greater than or equal to 0");
        }
    }
    let combine = object.get("metadata").get("annotations").key(COMBINE);
    let is_combined = |name: &&str| {
        let mut sources = spec.get("metrics").items().flat_map(|metric| [metric.get("object"), metric.get("external")]);
        sources.any(|source| source.get("metric").get("name").is(name))
    };
    if !combinations(combine.text()).is_some_and(|chosen| chosen.keys().all(is_combined)) {
        combine.invalid("must list Object or External metrics of this autoscaler, as in queue=Sum,latency=Max");
    }
}

fn metric(metric: Field) {
    let kinds = ["ContainerResource", "External", "Object", "Pods", "Resource"];
    for (kind, name) in kinds.into_iter().zip(["containerResource", "external", "object", "pods", "resource"]) {
        let Some(source) = metric.get(name).present() else { continue };
        if !metric.get("type").is(kind) {
            source.forbidden("must populate the given metric source only");
        }
        // These become parts of a path, which must stay in the autoscaler's namespace.
        source.get("metric").get("name").optional(PATH_SEGMENT);
        source.get("metric").get("selector").present().into_iter().for_each(metadata::selector);
        if kind == "Object" {
            source.get("describedObject").get("kind").required(PATH_SEGMENT);
            source.get("describedObject").get("name").required(PATH_SEGMENT);
        }
        if kind == "ContainerResource" {
            source.get("container").require();
        }
        let target = source.get("target");
        match ["value", "averageValue"].map(|amount| target.get(amount).is_set()) {
            [false, false] if matches!(kind, "External" | "Object") => {
                target.get("averageValue").missing("must set either a value or an averageValue")
            }
            [true, true] if kind == "External" => target.get("value").forbidden("may not be set with an averageValue"),
            _ => {}
        }
    }
}

pub(super) fn cron(spec: Field) {
    let target = spec.get("scaleTargetRef");
    target.get("kind").required(PATH_SEGMENT);
    target.get("name").required(PATH_SEGMENT);
    let api_version = target.get("apiVersion").text();
    let sets_bounds = is_federated_hpa(api_version, target.get("kind").text());
    if group_and_version(api_version).0 == GROUP && !sets_bounds {
        target.get("kind").invalid("of this group's kinds, only FederatedHPA can be scaled");
    }
    spec.get("rules").at_most_items(MOST_RULES);
    let mut names = HashSet::new();
    for rule in spec.get("rules").items().take(MOST_RULES) {
        rule.get("name").unique(&mut names, rule.get("name").text());
        match Schedule::new(rule.get("schedule").text(), rule.get("timeZone").text()) {
            Ok(schedule) if schedule.first_after(Timestamp::UNIX_EPOCH).is_some() => {}
            // Finding that out is slow, so one is enough.
            Ok(_) => return rule.get("schedule").invalid("names a day that never comes"),
            Err(error @ BadSchedule::Pattern(_)) => rule.get("schedule").invalid(error),
            Err(error @ BadSchedule::Zone) => rule.get("timeZone").invalid(error),
        }
        counts(rule, sets_bounds);
    }
}

fn counts(rule: Field, sets_bounds: bool) {
    let [count, least, most] = ["targetReplicas", "targetMinReplicas", "targetMaxReplicas"].map(|name| rule.get(name));
    if !sets_bounds {
        if !count.is_set() {
            count.missing("a workload is scaled to this count");
        }
        count.at_least(0);
        for bound in [least, most].into_iter().filter(|bound| bound.is_set()) {
            bound.forbidden("only a FederatedHPA has bounds: use targetReplicas");
        }
        return;
    }
    if count.is_set() {
        count.forbidden("a FederatedHPA has no count: use targetMinReplicas or targetMaxReplicas");
    }
    if !least.is_set() && !most.is_set() {
        most.missing("a FederatedHPA needs targetMinReplicas, targetMaxReplicas or both");
    }
    least.at_least(1);
    most.at_least(1);
    if most.is_set() && least.number() > most.number() {
        least.invalid("must not be greater than targetMaxReplicas");
    }
}
