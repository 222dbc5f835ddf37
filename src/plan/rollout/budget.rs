//! How many clusters of a stage may fail, and what follows when more do.
//!
//! Only clusters that answered and were unhealthy, or served badly, speak against a revision. An outage or a drain can stop a rollout,
//! but never undoes one.

use flotilla_api::karmada::rollout::{ClusterProgress, Setback, Stage, State};

use super::{Planner, roll};

/// Counts of the clusters of one stage that take part.
#[derive(Default)]
pub(super) struct Tally {
    pub size: usize,
    budget: usize,
    /// Past the deadline, or gone before they were healthy.
    failed: usize,
    /// Those of the failed that speak against the revision.
    refuting: usize,
    /// Unhealthy, with time left.
    sick: usize,
    /// Yet to start, and down.
    away: usize,
}

impl Tally {
    /// Whether the stage may pass without the clusters that are down.
    pub fn excuses_the_away(&self) -> bool {
        self.failed + self.sick + self.away <= self.budget
    }
}

impl Planner<'_> {
    pub(super) fn clusters_of(&self, stage: &Stage) -> impl Iterator<Item = &ClusterProgress> {
        self.status.clusters.iter().filter(|one| one.stage == stage.name && one.takes_part())
    }

    pub(super) fn tally(&self, stage: &Stage) -> Tally {
        let mut tally = Tally::default();
        for gone in self.status.departed.iter().filter(|gone| gone.stage == stage.name) {
            // One that is placed again is on the roll as well.
            tally.size += usize::from(!self.sites.contains_key(&*gone.name));
            tally.failed += 1;
            tally.refuting += usize::from(gone.setback.is_some_and(Setback::speaks_against_the_revision));
        }
        for cluster in self.clusters_of(stage) {
            tally.size += 1;
            tally.failed += usize::from(cluster.setback.is_some());
            tally.refuting += usize::from(cluster.setback.is_some_and(Setback::speaks_against_the_revision));
            tally.sick += usize::from(cluster.state == State::Unhealthy && cluster.setback.is_none());
            tally.away += usize::from(cluster.state == State::Waiting && self.site(&cluster.name).is_down);
        }
        Tally { budget: stage.failure_budget(tally.size), ..tally }
    }

    /// Why the rollout has failed, if a stage has lost more clusters than it may.
    pub(super) fn overdraft(&self) -> Option<String> {
        self.stages.iter().find_map(|stage| {
            let Tally { failed, budget, .. } = Some(self.tally(stage)).filter(|it| it.failed > it.budget)?;
            let example = match self.clusters_of(stage).find(|one| one.setback.is_some()) {
                Some(cluster) => self.why_failed(cluster, stage),
                None => roll::left(self.status.departed.iter().find(|gone| gone.stage == stage.name)?),
            };
            Some(match budget {
                0 => example,
                _ => format!("{failed} clusters of stage {} have failed, and {budget} may; {example}", stage.name),
            })
        })
    }

    fn why_failed(&self, cluster: &ClusterProgress, stage: &Stage) -> String {
        let name = &cluster.name;
        match self.traffic_trouble(cluster) {
            Some(why) if cluster.setback == Some(Setback::BadTraffic) => format!("in {name}, {why}"),
            Some(why) => format!("{name} did not prove the revision within {} s: {why}", self.patience(stage)),
            None => format!("{name} was not healthy within {} s: {}", self.deadline(), self.site(name).trouble()),
        }
    }

    /// A cluster that would overdraw its stage's budget if it did not recover.
    pub(super) fn sick_beyond_budget(&self) -> Option<&ClusterProgress> {
        let is_at_risk = |tally: Tally| tally.failed + tally.sick > tally.budget;
        let at_risk = self.stages.iter().filter(|stage| is_at_risk(self.tally(stage)));
        let mut clusters = at_risk.flat_map(|stage| self.clusters_of(stage));
        clusters.find(|one| one.state == State::Unhealthy && one.setback.is_none())
    }

    /// Undoes a failed revision if the policy asks for that. Returns why it has not, in spite of the policy.
    pub(super) fn undo_if_asked(&mut self) -> Option<&str> {
        if !self.facts.terms.auto_undo || self.status.failure.is_empty() {
            return None;
        }
        if self.stages.iter().map(|stage| self.tally(stage)).all(|tally| tally.refuting <= tally.budget) {
            let is_idle = |one: &ClusterProgress| one.setback == Some(Setback::TooLittleTraffic);
            return Some(match self.status.clusters.iter().any(is_idle) {
                true => "a lack of requests says nothing against the revision",
                false => "a cluster that is down or has left says nothing against the revision",
            });
        }
        if self.status.paused {
            return Some("it is paused");
        }
        if self.facts.undo_obstacle.is_some() {
            return self.facts.undo_obstacle;
        }
        let failure = self.status.failure.clone();
        if !self.status.undo() {
            return Some("the hub has no earlier revision");
        }
        self.status.failure = failure;
        None
    }
}
