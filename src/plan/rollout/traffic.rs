//! A stage's gate on requests. They count from when a cluster is healthy on the revision, so none of them reached an old
//! pod, until its stage has passed. Too few of them prove nothing, either way.

use flotilla_api::karmada::front_door::Counts;
use flotilla_api::karmada::rollout::{ClusterProgress, Setback, Stage, State};
use flotilla_api::karmada::traffic_gate::TrafficVerdict;
use flotilla_api::time;

use super::Planner;

/// What the ingress says of one cluster, summed over its replicas.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// Why there can be no requests.
    pub obstacle: Option<String>,
    /// The cluster's `since` when they were asked for. They say nothing about a later one.
    pub since: Option<String>,
    pub counts: Counts,
}

impl Planner<'_> {
    /// For a cluster that is healthy on the revision.
    pub(super) fn judge_traffic(&mut self, cluster: &mut ClusterProgress) {
        let stage = self.stages.iter().find(|stage| stage.name == cluster.stage);
        let Some((stage, gate)) = stage.and_then(|stage| Some((stage, stage.traffic.as_ref()?))) else {
            cluster.traffic = None;
            cluster.setback = None;
            return;
        };
        if !self.status.failure.is_empty() {
            return;
        }
        if cluster.traffic.is_none() && !self.status.passed_stages.contains(&stage.name) {
            // The gate may be newer than its health.
            cluster.since = Some(time::format(self.facts.now));
            cluster.traffic = Some(Default::default());
        }
        let due = self.due(cluster, self.patience(stage));
        let Some(progress) = cluster.traffic.as_mut().filter(|progress| progress.is_open()) else { return };
        let observed = &self.site(&cluster.name).traffic;
        let counts = if observed.since == cluster.since { observed.counts } else { Counts::default() };
        if counts.requests >= gate.least_requests() {
            progress.counts = counts;
            progress.verdict = TrafficVerdict::WithinLimits;
            cluster.setback = None;
            if gate.breach(counts).is_some() {
                progress.verdict = TrafficVerdict::Exceeded;
                cluster.state = State::Unhealthy;
                cluster.setback = Some(Setback::BadTraffic);
            }
        } else if progress.verdict == TrafficVerdict::TooFewRequests {
            progress.counts = counts;
            if self.has_come(due) {
                cluster.setback = Some(Setback::TooLittleTraffic);
            }
        }
    }

    /// Ends the counting in a stage that has passed.
    pub(super) fn close_gate(&mut self, stage: &Stage) {
        let clusters = self.status.clusters.iter_mut().filter(|one| one.stage == stage.name);
        for progress in clusters.filter_map(|one| one.traffic.as_mut()) {
            if progress.verdict == TrafficVerdict::WithinLimits {
                progress.verdict = TrafficVerdict::Passed;
            }
        }
    }

    /// What a cluster's requests have shown, or have yet to show, if that is what the rollout lacks.
    pub(super) fn traffic_trouble(&self, cluster: &ClusterProgress) -> Option<String> {
        let gate = self.facts.terms.traffic_gate_of(&cluster.stage)?;
        let progress = cluster.traffic.as_ref()?;
        match progress.verdict {
            TrafficVerdict::Exceeded => gate.breach(progress.counts).or_else(|| cluster.remark()),
            TrafficVerdict::TooFewRequests => self.site(&cluster.name).traffic.obstacle.clone().or_else(|| {
                let (had, least) = (progress.counts.requests, gate.least_requests());
                Some(format!("Service {} has had {had} of the {least} requests that it takes to tell", gate.service))
            }),
            TrafficVerdict::WithinLimits | TrafficVerdict::Passed => None,
        }
    }

    /// How long a cluster of `stage` may take to get enough requests, in seconds.
    pub(super) fn patience(&self, stage: &Stage) -> i32 {
        self.deadline().max(stage.soak_seconds)
    }
}

pub(super) fn awaits_requests(cluster: &ClusterProgress) -> bool {
    cluster.traffic.as_ref().is_some_and(|progress| progress.verdict == TrafficVerdict::TooFewRequests)
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::rollout::{Phase, Rollout, RolloutStatus};
    use jiff::{SignedDuration, Timestamp};
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::rollout::{Facts, Report, Site, plan};

    /// `a` and `b` are in a stage with a gate, and `c` comes after. Revision 2 is about to replace revision 1.
    struct Bench {
        terms: Rollout,
        status: RolloutStatus,
        now: i64,
        observed: [Observed; 3],
    }

    impl Bench {
        fn new(stage: Value) -> Self {
            let gate = json!({"service": "web", "maxErrorRate": "1%", "maxLatencyMilliseconds": 250});
            let mut terms = json!({"autoUndo": true, "stages": [{"name": "canary", "traffic": gate}]});
            json_patch::merge(&mut terms["stages"][0], &stage);
            let status = RolloutStatus { revision: 1, stable_revision: 1, ..RolloutStatus::default() };
            let mut bench = Self { terms: from_value(terms).unwrap(), status, now: 1000, observed: Default::default() };
            bench.after(0);
            bench
        }

        /// Each cluster is healthy as soon as it has started.
        fn after(&mut self, seconds: i64) -> (Phase, Vec<i64>) {
            self.now += seconds;
            for _ in 0..8 {
                let site = |(name, traffic): (&str, &Observed)| Site {
                    name: name.into(),
                    stage: if name == "c" { "others" } else { "canary" }.into(),
                    is_affected: true,
                    report: match self.status.cluster(name) {
                        Some(cluster) if cluster.revision == 2 => Report::Healthy,
                        _ => Report::Unapplied,
                    },
                    traffic: traffic.clone(),
                    ..Site::default()
                };
                let facts = Facts {
                    terms: &self.terms,
                    revision: 2,
                    is_edit: true,
                    sites: &Vec::from_iter(["a", "b", "c"].into_iter().zip(&self.observed).map(site)),
                    exposed: &[],
                    undo_obstacle: None,
                    now: Timestamp::UNIX_EPOCH + SignedDuration::from_secs(self.now),
                    leading_since: Timestamp::UNIX_EPOCH,
                };
                self.status = plan(from_value(json!(self.status)).unwrap(), &facts).status;
            }
            (self.status.phase, self.status.clusters.iter().map(|cluster| cluster.revision).collect())
        }

        fn sees(&mut self, cluster: usize, [requests, failures, slow]: [u64; 3]) -> (Phase, Vec<i64>) {
            let since = self.status.clusters[cluster].since.clone();
            self.observed[cluster] = Observed { obstacle: None, since, counts: Counts { requests, failures, slow } };
            self.after(1)
        }
    }

    #[test]
    fn each_cluster_proves_itself_before_the_next_starts_and_is_watched_through_the_soak() {
        let mut bench = Bench::new(json!({"soakSeconds": 60}));
        assert_eq!(bench.sees(0, [99, 0, 0]), (Phase::Progressing, vec![2, 1, 1]));
        assert!(bench.status.message.contains("99 of the 100"), "{}", bench.status.message);
        assert_eq!(bench.sees(0, [100, 1, 1]), (Phase::Progressing, vec![2, 2, 1]));
        assert_eq!(bench.sees(1, [100, 0, 0]), (Phase::Soaking, vec![2, 2, 1]));
        // An ingress has restarted.
        assert_eq!(bench.sees(0, [2, 1, 0]).0, Phase::Soaking);
        assert_eq!(bench.terms.questions("shop", &bench.status).len(), 2);
        let soaking = bench.status.clone();
        assert_eq!(bench.after(61), (Phase::Complete, vec![2, 2, 2]));
        assert_eq!(bench.terms.questions("shop", &bench.status), []);

        for (counts, why) in [([200, 3, 0], "3 of 200 requests to Service web failed"), ([200, 0, 3], "over 250 ms")] {
            bench.status = soaking.clone();
            assert_eq!(bench.sees(0, counts), (Phase::Undone, vec![1, 1, 1]));
            assert!(bench.status.message.contains(why), "{}", bench.status.message);
        }
    }

    #[test]
    fn a_second_try_is_not_judged_by_the_requests_of_the_first() {
        let mut bench = Bench::new(json!({}));
        assert_eq!(bench.sees(0, [100, 100, 0]).0, Phase::Undone);
        bench.status.resume();
        assert_eq!(bench.after(5), (Phase::Progressing, vec![2, 1, 1]));
        assert_eq!(bench.sees(0, [100, 0, 0]).1, [2, 2, 1]);
    }

    #[test]
    fn too_few_requests_fail_the_rollout_and_undo_nothing() {
        let mut bench = Bench::new(json!({"soakSeconds": 900}));
        bench.sees(0, [7, 7, 0]);
        assert_eq!(bench.after(700).0, Phase::Progressing);
        assert_eq!(bench.after(201), (Phase::Failed, vec![2, 1, 1]));
        assert!(bench.status.message.contains("7 of the 100"), "{}", bench.status.message);
        bench.status.resume();
        assert_eq!(bench.after(1).0, Phase::Progressing);
        bench.terms.stages[0] = Stage { name: "canary".into(), ..Stage::default() };
        assert_eq!(bench.after(1).0, Phase::Complete);
    }

    #[test]
    fn the_failure_budget_covers_a_cluster_and_marks_it() {
        for (counts, setback) in [([100, 50, 0], Setback::BadTraffic), ([0, 0, 0], Setback::TooLittleTraffic)] {
            let mut bench = Bench::new(json!({"maxFailures": 1}));
            bench.sees(0, counts);
            bench.after(if counts[0] == 0 { 601 } else { 0 });
            assert_eq!(bench.sees(1, [100, 0, 0]).0, Phase::Complete);
            assert_eq!(bench.status.clusters[0].setback, Some(setback));
        }
    }
}
