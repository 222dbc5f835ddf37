//! The roll of a rollout: which clusters it has, in which stages, and how each one is doing on the revision.

use std::collections::HashMap;

use flotilla_api::karmada::rollout::{ClusterProgress, Setback, State};
use flotilla_api::time;

use super::{Planner, Report, Site};

impl Planner<'_> {
    /// Lists the clusters that the binding has now.
    pub(super) fn take_roll(&mut self) {
        self.note_departures();
        let status = &self.status;
        let before: HashMap<_, _> = status.clusters.iter().map(|one| (&*one.name, one)).collect();
        let position = |stage: &str| self.stages.iter().position(|listed| listed.name == stage);
        let has_begun = !status.stage.is_empty() && !status.is_complete() && !status.undone;
        // No cluster jumps the queue, and none that has the revision leaves its stage with nothing to prove.
        let stays = |old: &&ClusterProgress, site: &Site| {
            let has_started = old.revision == status.revision;
            has_begun && position(&old.stage).is_some() && (has_started || position(&site.stage) < position(&old.stage))
        };
        let entry = |site: &Site| {
            let new = ClusterProgress { revision: status.stable_revision, ..ClusterProgress::default() };
            let old = before.get(&*site.name).copied();
            let stage = old.filter(|old| stays(old, site)).map_or(&site.stage, |old| &old.stage).clone();
            ClusterProgress { name: site.name.clone(), stage, ..old.cloned().unwrap_or(new) }
        };
        let mut clusters: Vec<_> = self.facts.sites.iter().map(entry).collect();
        clusters.sort_by_cached_key(|one| (position(&one.stage), one.name.clone()));
        self.status.clusters = clusters;
    }

    /// Failover may well take a bad revision's cluster away. That must not read as a stage with nothing to prove.
    fn note_departures(&mut self) {
        let (sites, status) = (self.facts.sites, &self.status);
        let gone = Vec::from_iter(status.clusters.iter().filter(|one| !self.sites.contains_key(&*one.name)).cloned());
        let is_behind = |site: &Site| status.cluster(&site.name).is_none_or(|one| one.revision != status.revision);
        let others_wait = || !status.undone && sites.iter().any(|site| site.is_affected && is_behind(site));
        let (mut departed, mut lost) = (Vec::new(), None);
        for gone in gone {
            let is_unproven = !status.passed_stages.contains(&gone.stage)
                && !sites.iter().any(|site| site.stage == gone.stage && site.is_affected);
            let has_budget = self.stages.iter().any(|it| it.name == gone.stage && it.max_failures.is_some());
            let is_a_loss = match gone.state {
                State::Updating | State::Unhealthy if has_budget && !is_unproven => {
                    departed.push(gone);
                    continue;
                }
                State::Updating | State::Unhealthy => true,
                State::Healthy => is_unproven,
                // Such as a canary that was down when its turn came, and has been failed over since.
                State::Waiting => is_unproven && gone.stage == status.stage && others_wait(),
                State::Unchanged | State::Updated => false,
            };
            lost = lost.or(is_a_loss.then_some(gone));
        }
        self.status.departed.extend(departed);
        if let Some(gone) = lost.filter(|_| self.status.failure.is_empty()) {
            self.status.failure = left(&gone);
        }
    }

    pub(super) fn observe(&mut self, cluster: &mut ClusterProgress) {
        let site = self.site(&cluster.name);
        cluster.window_opens_at = None;
        if cluster.revision != self.status.revision {
            let is_stable = cluster.revision == self.status.stable_revision;
            cluster.state = if is_stable && !site.is_affected { State::Unchanged } else { State::Waiting };
            if site.is_affected {
                self.follow_window(cluster);
            }
            // Going back to what is known to be good waits for no stage.
            if is_stable || site.is_affected || self.status.paused {
                return;
            }
            cluster.revision = self.status.revision;
        }
        // It has come back and been started again, so it counts as what it is now.
        self.status.departed.retain(|gone| gone.name != cluster.name);
        // Its pods are as healthy as they were when its requests failed.
        if cluster.setback == Some(Setback::BadTraffic) {
            return;
        }
        let was_healthy = cluster.state == State::Healthy;
        cluster.state = match (&site.report, cluster.state) {
            (Report::Healthy, _) => State::Healthy,
            (Report::Refused(_), _) | (_, State::Healthy | State::Unhealthy) => State::Unhealthy,
            _ => State::Updating,
        };
        let is_back = cluster.setback == Some(Setback::Unreachable) && !site.is_down;
        if is_back || was_healthy != (cluster.state == State::Healthy) {
            cluster.wait_anew();
        }
        cluster.since.get_or_insert_with(|| time::format(self.facts.now));
        if cluster.state == State::Healthy {
            self.judge_traffic(cluster);
        } else if cluster.setback.is_none() {
            cluster.was_down |= site.is_down;
            let due = self.due(cluster, self.deadline());
            if self.has_come(due) {
                cluster.setback = Some(if cluster.was_down { Setback::Unreachable } else { Setback::Unhealthy });
            }
        }
    }
}

pub(super) fn left(gone: &ClusterProgress) -> String {
    format!("{} left the placement before it had proved the revision", gone.name)
}
