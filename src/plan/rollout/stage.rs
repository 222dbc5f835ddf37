//! The work of one stage: which clusters start now, within its limit and their windows, and when it has passed.

use std::collections::HashSet;

use flotilla_api::karmada::rollout::{ClusterProgress, Phase, Stage, State};
use flotilla_api::karmada::window::Opening;
use flotilla_api::time;

use super::traffic::awaits_requests;
use super::{Planner, Site, Verdict};

impl<'a> Planner<'a> {
    /// The first stage that has something left to prove.
    pub(super) fn open_stage(&self) -> Option<&'a Stage> {
        let is_open = |stage: &&Stage| {
            let has_clusters = self.clusters_of(stage).next().is_some();
            self.awaits_approval(stage) || has_clusters && !self.status.passed_stages.contains(&stage.name)
        };
        self.stages.iter().find(is_open).filter(|_| !self.status.undone)
    }

    /// A stage that has passed opens again for a cluster that is new to it, or has come back.
    pub(super) fn reopen_stages(&mut self) {
        for stage in self.stages {
            let is_updating = |one: &ClusterProgress| one.state == State::Updating && one.setback.is_none();
            if !self.waiting_in(stage).is_empty() || self.clusters_of(stage).any(is_updating) {
                self.status.passed_stages.retain(|passed| *passed != stage.name);
            }
        }
    }

    /// The clusters that have yet to start, but for those that the failure budget lets the stage do without.
    fn waiting_in(&self, stage: &Stage) -> Vec<&'a Site> {
        let excuses = self.tally(stage).excuses_the_away();
        let waiting = self.clusters_of(stage).filter(|one| one.state == State::Waiting);
        waiting.map(|one| self.site(&one.name)).filter(|site| !(excuses && site.is_down)).collect()
    }

    /// `None` if the stage has passed.
    pub(super) fn work_on(&mut self, stage: &Stage) -> Option<Verdict> {
        let name = &stage.name;
        if self.awaits_approval(stage) {
            return Some(self.await_approval(name.clone()));
        }
        let is_unproven =
            |one: &ClusterProgress| matches!(one.state, State::Updating | State::Unhealthy) || awaits_requests(one);
        let in_flight = Vec::from_iter(self.clusters_of(stage).filter(|one| is_unproven(one) && one.setback.is_none()));
        let awaited = in_flight.first().map(|one| {
            let why = self.traffic_trouble(one).unwrap_or_else(|| self.site(&one.name).trouble().into());
            format!("stage {name} waits for {}: {why}", one.name)
        });
        let (waiting, barred): (Vec<_>, Vec<_>) =
            self.waiting_in(stage).into_iter().partition(|site| self.gate_before(site).is_none());
        let room = stage.in_flight_limit(self.tally(stage).size).saturating_sub(in_flight.len());
        let may_start = |site: &&&Site| site.obstacle.is_none() && self.is_in_window(site, name);
        let starting: HashSet<_> = waiting.iter().filter(may_start).take(room).map(|site| &site.name).collect();
        for cluster in self.status.clusters.iter_mut().filter(|one| starting.contains(&one.name)) {
            (cluster.revision, cluster.state) = (self.facts.revision, State::Updating);
        }
        if let Some(awaited) = awaited {
            return Some((Phase::Progressing, awaited));
        }
        if let Some(verdict) = self.why_none_starts(name, &waiting) {
            return Some(verdict);
        }
        if let Some(gate) = barred.first().and_then(|site| self.gate_before(site)) {
            return Some(self.await_approval(gate));
        }
        let healthy = self.clusters_of(stage).filter(|one| one.state == State::Healthy);
        let soaked = healthy.map(|cluster| self.due(cluster, stage.soak_seconds)).max();
        let end = soaked.filter(|end| !self.has_come(*end))?;
        Some((Phase::Soaking, format!("stage {name} soaks until {}", time::format(end))))
    }

    /// What needs a person comes before what only needs time.
    fn why_none_starts(&self, stage: &str, waiting: &[&Site]) -> Option<Verdict> {
        let blocked = waiting.iter().find_map(|site| match &site.window {
            _ if site.obstacle.is_some() => Some((site, site.obstacle.as_deref()?)),
            _ if self.is_in_window(site, stage) => None,
            Some(Err(why)) => Some((site, why)),
            Some(Ok(Opening::Never)) => Some((site, "none of the windows ever opens")),
            _ => None,
        });
        let opens = |site: &&Site| match site.window {
            Some(Ok(Opening::ClosedUntil(start))) if !self.is_in_window(site, stage) => {
                Some((start, site.name.clone()))
            }
            _ => None,
        };
        if let (None, Some((start, cluster))) = (blocked, waiting.iter().filter_map(opens).min()) {
            let start = time::format(start);
            let message = format!("stage {stage} waits for the window of {cluster}, which opens at {start}");
            return Some((Phase::AwaitingWindow, message));
        }
        let (site, why) = blocked.or_else(|| waiting.first().map(|site| (site, site.trouble())))?;
        Some((Phase::Progressing, format!("stage {stage} waits for {}: {why}", site.name)))
    }

    fn is_in_window(&self, site: &Site, stage: &str) -> bool {
        !self.facts.terms.has_windows_for(stage) || matches!(site.window, None | Some(Ok(Opening::OpenUntil(_))))
    }

    /// Shows when a waiting cluster's window opens, and plans again when it opens or closes.
    pub(super) fn follow_window(&mut self, cluster: &mut ClusterProgress) {
        let window = self.site(&cluster.name).window.as_ref();
        match window.filter(|_| self.facts.terms.has_windows_for(&cluster.stage)) {
            Some(Ok(Opening::OpenUntil(end))) => self.wake_at(*end),
            Some(Ok(Opening::ClosedUntil(start))) => {
                cluster.window_opens_at = Some(time::format(*start));
                self.wake_at(*start);
            }
            _ => {}
        }
    }

    /// Completion sends the revision to the clusters that were passed over. One that is down would take it whenever it
    /// came back, so one that has a window is waited for.
    pub(super) fn await_stragglers(&self) -> Option<Verdict> {
        let is_awaited =
            |one: &&ClusterProgress| one.state == State::Waiting && self.facts.terms.has_windows_for(&one.stage);
        let name = &self.status.clusters.iter().find(is_awaited)?.name;
        Some((Phase::Progressing, format!("every stage has passed, and {name} starts in a window once it is ready")))
    }
}
