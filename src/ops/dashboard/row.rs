//! A binding as one row of the matrix: a state for each cluster that it reaches, and the worst of them for the whole.

use std::collections::{BTreeSet, HashMap};

use flotilla_api::condition;
use flotilla_api::karmada::binding::{AggregatedStatusItem, ORPHANED, ResourceBinding, SCHEDULED};
use flotilla_api::karmada::rollout::{self, Phase};
use flotilla_api::karmada::work::{DRIFTED, Health};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// From best to worst. `page/parts.js` has the words for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Healthy,
    /// Applied, with no word on its health.
    Applied,
    Leaving,
    Pending,
    /// On an earlier revision, until the rollout comes to it.
    Staged,
    Rolling,
    Paused,
    Orphaned,
    Drifted,
    Approval,
    Undone,
    Unready,
    Unreachable,
    Held,
    Unplaced,
    Stopped,
    Failed,
}

pub struct Row {
    kind: Box<str>,
    name: Box<str>,
    /// What a search looks in: `kind namespace/name`, in lower case.
    words: Box<str>,
    state: State,
    /// That of its rollout alone, which a worse state must not hide from whoever has to approve it.
    pub staging: State,
    /// In the order of their clusters' names.
    pub cells: Vec<Cell>,
}

#[derive(Clone, Serialize)]
pub struct Cell {
    pub cluster: Box<str>,
    pub state: State,
    replicas: Option<u32>,
    ready: Option<u32>,
}

impl Row {
    pub fn of(binding: &ResourceBinding) -> Self {
        let (spec, status) = (&binding.spec, &binding.status);
        let required = spec.required_by.iter().flat_map(|dependent| &dependent.clusters);
        // The binding's own shares come last, and so win.
        let shares: HashMap<_, _> = required
            .map(|target| (&*target.name, 0))
            .chain(spec.clusters.iter().map(|target| (&*target.name, target.replicas)))
            .collect();
        let reports: HashMap<_, _> = status.aggregated_status.iter().map(|item| (&*item.cluster_name, item)).collect();
        let evicted = spec.graceful_eviction_tasks.iter().map(|task| &*task.from_cluster);
        let clusters: BTreeSet<&str> = shares.keys().chain(reports.keys()).copied().chain(evicted).collect();
        let cell = |cluster| Cell::of(binding, cluster, shares.get(cluster).copied(), reports.get(cluster).copied());
        let cells = Vec::from_iter(clusters.into_iter().map(cell));

        let fails = |kind| condition::find(&status.conditions, kind).is_some_and(|found| !found.holds());
        let own = match () {
            () if binding.metadata.deletion_timestamp.is_some() => State::Leaving,
            () if binding.metadata.labels.contains_key(ORPHANED) && spec.required_by.is_empty() => State::Orphaned,
            () if spec.placement.is_some() && fails(SCHEDULED) => State::Unplaced,
            () if fails("Rendered") => State::Held,
            () if condition::holds(&status.conditions, DRIFTED) => State::Drifted,
            () if cells.is_empty() => State::Pending,
            () => State::Healthy,
        };
        let staging = match status.rollout.as_ref().map(|rollout| rollout.phase) {
            None | Some(Phase::Complete) => State::Healthy,
            Some(Phase::Progressing | Phase::Soaking | Phase::AwaitingWindow) => State::Rolling,
            Some(Phase::Paused) => State::Paused,
            Some(Phase::AwaitingApproval) => State::Approval,
            Some(Phase::Undone) => State::Undone,
            Some(Phase::Failed) => State::Stopped,
        };
        let (kind, name) = (&*spec.resource.kind, &*spec.resource.name);
        Self {
            words: format!("{kind} {}/{name}", binding.metadata.namespace).to_lowercase().into(),
            kind: kind.into(),
            name: name.into(),
            state: cells.iter().map(|cell| cell.state).fold(own.max(staging), State::max),
            staging,
            cells,
        }
    }

    /// `word` is in lower case. If it is `KIND/NAME`, `kind` is the one that kubectl would take that for.
    pub fn matches(&self, word: &str, kind: Option<&str>) -> bool {
        let is_named = |(own, name): (&str, &str)| {
            self.kind.eq_ignore_ascii_case(kind.unwrap_or(own)) && self.name.to_lowercase().contains(name)
        };
        self.words.contains(word) || word.split_once('/').is_some_and(is_named)
    }

    pub fn reaches(&self, cluster: &str) -> bool {
        self.cells.binary_search_by(|cell| (*cell.cluster).cmp(cluster)).is_ok()
    }

    /// What a cluster reported before it went `away` is no longer good news.
    pub fn state(&self, away: &[&str]) -> State {
        if away.iter().any(|cluster| self.reaches(cluster)) { self.state.max(State::Unreachable) } else { self.state }
    }

    pub fn shown(&self, namespace: &str, binding: &str, away: &[&str]) -> Value {
        let cells = self.cells.iter().cloned().map(|cell| match away.contains(&&*cell.cluster) {
            true => Cell { state: cell.state.max(State::Unreachable), ready: None, ..cell },
            false => cell,
        });
        json!({
            "namespace": namespace, "binding": binding, "kind": self.kind, "name": self.name,
            "state": self.state(away), "staging": self.staging, "cells": Vec::from_iter(cells),
        })
    }
}

impl Cell {
    fn of(binding: &ResourceBinding, cluster: &str, share: Option<i32>, report: Option<&AggregatedStatusItem>) -> Self {
        let state = match report {
            _ if share.is_none() && !binding.metadata.labels.contains_key(ORPHANED) => State::Leaving,
            _ if binding.spec.is_suspended(cluster) => State::Paused,
            Some(report) if !report.applied_message.is_empty() => State::Failed,
            Some(report) if report.applied => match report.health {
                Some(Health::Healthy) => State::Healthy,
                Some(Health::Unhealthy) => State::Unready,
                _ => State::Applied,
            },
            _ => State::Pending,
        };
        let progress = binding.status.rollout.as_ref().filter(|it| !it.undone).and_then(|it| it.cluster(cluster));
        let waits = progress.is_some_and(|progress| progress.state == rollout::State::Waiting);
        let state = if waits { state.max(State::Staged) } else { state };
        let count = |field: &str| u32::try_from(report?.status.as_ref()?[field].as_u64()?).ok();
        let share = share.and_then(|share| u32::try_from(share).ok()).filter(|share| *share > 0);
        // An override or an autoscaler may have given the copy another count than its share.
        let own = count("desiredNumberScheduled").or(count("specReplicas"));
        let (replicas, is_known) = (own.or(share), own.is_some() || state == State::Unready);
        let ready = count("readyReplicas").or(count("numberReady")).or(is_known.then_some(0));
        Self { cluster: cluster.into(), state, replicas, ready: ready.zip(replicas).map(|(ready, all)| ready.min(all)) }
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    fn row(patch: &Value) -> Row {
        let mut binding = json!({
            "spec": {"placement": {}, "replicas": 2, "clusters": [{"name": "a", "replicas": 2}]},
            "status": {"aggregatedStatus": [{"clusterName": "a", "applied": true, "health": "Healthy"}]},
        });
        json_patch::merge(&mut binding, patch);
        Row::of(&serde_json::from_value(binding).unwrap())
    }

    #[test]
    fn a_row_is_as_bad_as_the_worst_that_is_known_of_it() {
        let report = |mut item: Value| {
            item["clusterName"] = "a".into();
            json!({"status": {"aggregatedStatus": [item]}})
        };
        let failing = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "False"}]}});
        let rollout = |phase: &str, state: &str| json!({"status": {"rollout": {"phase": phase, "clusters": [{"name": "a", "state": state}]}}});
        let dependency = json!({"placement": null, "clusters": [], "requiredBy": [{"clusters": [{"name": "a"}]}]});
        for (patch, whole, cells) in [
            (json!({}), Healthy, &[Healthy][..]),
            (json!({"spec": dependency}), Healthy, &[Healthy]),
            (report(json!({"applied": true, "health": "Unknown"})), Applied, &[Applied]),
            (report(json!({"applied": true, "health": "Unhealthy"})), Unready, &[Unready]),
            (report(json!({"health": "Healthy"})), Pending, &[Pending]),
            (report(json!({"appliedMessage": "denied"})), Failed, &[Failed]),
            (json!({"spec": {"suspension": {"dispatching": true}}}), Paused, &[Paused]),
            (json!({"spec": {"clusters": [{"name": "b"}]}}), Pending, &[Leaving, Pending]),
            (json!({"spec": {"clusters": []}, "status": null}), Pending, &[]),
            (json!({"metadata": {"labels": {ORPHANED: "true"}}}), Orphaned, &[Healthy]),
            (failing("Scheduled"), Unplaced, &[Healthy]),
            (failing("Rendered"), Held, &[Healthy]),
            (failing("Drifted"), Healthy, &[Healthy]),
            (json!({"status": {"conditions": [{"type": "Drifted", "status": "True"}]}}), Drifted, &[Healthy]),
            (rollout("Complete", "Updated"), Healthy, &[Healthy]),
            (rollout("Soaking", "Waiting"), Rolling, &[Staged]),
            (rollout("Failed", "Waiting"), Stopped, &[Staged]),
        ] {
            let row = row(&patch);
            assert_eq!(row.state(&["z"]), whole, "{patch}");
            assert_eq!(Vec::from_iter(row.cells.iter().map(|cell| cell.state)), cells, "{patch}");
        }
    }

    #[test]
    fn a_cell_counts_against_the_copys_own_replicas() {
        for (status, expected) in [
            (json!({"specReplicas": 5, "readyReplicas": 5}), [5, 5]),
            (json!({"specReplicas": 0}), [0, 0]),
            (json!({"specReplicas": 1, "readyReplicas": 3}), [1, 1]),
        ] {
            let row = row(&json!({"status": {"aggregatedStatus": [{"clusterName": "a", "status": status}]}}));
            assert_eq!([row.cells[0].ready, row.cells[0].replicas], expected.map(Some), "{status}");
        }
    }

    #[test]
    fn a_cluster_that_is_away_is_never_shown_healthy() {
        let shown = row(&json!({})).shown("shop", "web", &["a"]);
        assert_eq!([&shown["state"], &shown["cells"][0]["state"]], ["unreachable"; 2]);
    }
}
