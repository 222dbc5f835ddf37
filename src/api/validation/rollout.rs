//! A policy's `rollout`, and the time zone of a Cluster that its windows are read in.

use std::collections::HashSet;

use super::field::Field;
use super::policy::affinity;
use super::syntax::{DNS_LABEL, SERVICE_NAME};
use crate::karmada::portion::percent;
use crate::karmada::rollout::OTHERS;
use crate::karmada::traffic_gate::{LATENCIES, per_million};
use crate::karmada::window::{DAYS, MINUTES_A_DAY, TIME_ZONE, minutes};
use crate::time::zone;

pub(super) fn terms(spec: Field) {
    let Some(rollout) = spec.get("rollout").present() else { return };
    if spec.get("driftPolicy").is("CreateOnly") {
        rollout.forbidden("with driftPolicy: CreateOnly no copy is ever updated, so there is nothing to stage");
    }
    let (mut names, mut takes_all) = (HashSet::new(), false);
    for stage in rollout.get("stages").items() {
        let (name, target) = (stage.get("name"), stage.get("targetCluster"));
        name.matches(DNS_LABEL);
        name.unique(&mut names, name.text());
        if name.is(OTHERS) {
            name.invalid("is the name of the stage for the clusters that no stage selects");
        }
        if takes_all {
            stage.forbidden("an earlier stage has no targetCluster, and so takes every cluster that is left");
        }
        takes_all |= target.is_empty();
        affinity(target);
        portion(stage.get("maxInFlight"), 1, 100);
        // A stage in which every cluster may fail would prove nothing.
        portion(stage.get("maxFailures"), 0, 99);
        traffic_gate(stage.get("traffic"));
        if stage.get("ignoreWindows").is_true() && rollout.get("windows").is_empty() {
            stage.get("ignoreWindows").forbidden("the rollout has no windows to ignore");
        }
    }
    rollout.get("windows").items().for_each(window);
    if rollout.get("windows").is_empty() {
        rollout.get("defaultTimeZone").forbid_if_set("only takes effect with windows");
    } else {
        time_zone(rollout.get("defaultTimeZone"));
    }
}

pub(super) fn cluster_time_zone(annotations: Field) {
    time_zone(annotations.key(TIME_ZONE));
}

fn time_zone(name: Field) {
    if name.is_set() && zone(name.text()).is_none() {
        name.invalid("must be the IANA name of a time zone, such as Europe/Berlin or UTC");
    }
}

fn portion(field: Field, least: u8, most_percent: usize) {
    if field.text().is_empty() && !field.is("") {
        field.at_least(least.into());
    } else if !percent(field.text()).is_some_and(|percent| (least.into()..=most_percent).contains(&percent)) {
        field.invalid(format_args!("must be a number, or a whole percentage from {least}% to {most_percent}%"));
    }
}

fn traffic_gate(gate: Field) {
    let Some(gate) = gate.present() else { return };
    let (rate, latency) = (gate.get("maxErrorRate"), gate.get("maxLatencyMilliseconds"));
    gate.get("service").required(SERVICE_NAME);
    if !rate.is_set() && !latency.is_set() {
        gate.missing("give maxErrorRate, maxLatencyMilliseconds or both");
    }
    if rate.is_set() && per_million(rate.text()).is_none() {
        rate.invalid("must be a percentage below 100%, with at most four decimals, such as 0.5%");
    }
    if !latency.is_set() {
        gate.get("latencyPercentile").forbid_if_set("only takes effect with maxLatencyMilliseconds");
    } else if LATENCIES.iter().all(|counted| i64::from(*counted) != latency.number()) {
        latency.invalid(format_args!("must be one of the latencies that the ingress counts: {LATENCIES:?}"));
    }
}

fn window(window: Field) {
    let (start, end) = (window.get("start"), window.get("end"));
    let from = minutes(start.text()).filter(|minutes| *minutes < MINUTES_A_DAY);
    if from.is_none() {
        start.invalid("must be a time from 00:00 to 23:59");
    }
    match minutes(end.text()) {
        None => end.invalid("must be a time from 00:00 to 24:00"),
        to if to == from => end.invalid("must differ from start: for a whole day, write 00:00 to 24:00"),
        Some(_) => {}
    }
    for day in window.get("days").items() {
        day.among(&DAYS);
    }
}
