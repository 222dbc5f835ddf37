//! The life of an eviction task. One begins for each copy that is to leave or to shrink, and says why. It ends when
//! the copy has been let go of, or has been taken over from if it only shrinks.

use flotilla_api::karmada::binding::{GracefulEvictionTask, TargetCluster};
use flotilla_api::karmada::eviction::{FAILBACK, LEFT_RUNNING, PREEMPTED, REBALANCED, RESCHEDULED, SCALED_DOWN};
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::karmada::policy::{PurgeMode, VolumePolicy};
use flotilla_api::karmada::removal::{Fate, Hold, Standing, Unjoin};
use flotilla_api::time;
use flotilla_scheduler::is_rebalance_due;

use super::{Answer, Planner, Purpose, share};
use crate::handover::{Handover, Successors, is_overdue};
use crate::removal::runs_alone;
use crate::{MemberCopy, Role};

impl Planner<'_> {
    /// The tasks so far, with one more for each cluster that loses its copy, or replicas to another.
    pub(super) fn tasks_after(&self, clusters: &[TargetCluster], answer: Answer) -> Vec<GracefulEvictionTask> {
        let spec = &self.facts.binding.spec;
        let mut tasks = spec.graceful_eviction_tasks.clone();
        let losers = self.losers(clusters);
        let is_move = !losers.is_empty() && clusters.iter().any(|target| self.gains(target));
        let is_stranded = answer.refusal.is_some() || self.plan.pin.is_some() || self.plan.memo.finished;
        for old in losers {
            let (copy, left) = (self.living(&old.name), share(clusters, &old.name));
            let eviction = self.evictions().iter().find(|task| task.from_cluster == old.name).cloned();
            let is_eviction = eviction.is_some();
            let mut task = eviction.unwrap_or_else(|| self.task(old, self.reason(is_move)));
            // Nothing can run twice if nothing starts, or if it runs nothing.
            if task.is_direct() && (!is_move || copy.as_ref().is_some_and(|copy| copy.role == Role::Support)) {
                task.purge_mode = PurgeMode::Gracefully;
            }
            if left.is_none() && self.must_be_left_running(&old.name, is_move, is_stranded) {
                task = self.left_running(task);
            }
            let matters = match (left, &copy) {
                // One whose removal was begun, and then taken back, may still be running.
                (None, copy) => is_eviction || copy.is_some() || task.is_direct() && self.is_awaited(&old.name),
                (Some(left), Some(copy)) => {
                    is_move && !task.is_direct() && copy.vitals.ready.map_or(copy.works(), |ready| ready > left)
                }
                (Some(_), None) => false,
            };
            // The task of a copy that only shrank has its full size, but says nothing of how it is to leave.
            let earlier = spec.task_of(&old.name);
            if matters && earlier.is_none_or(|earlier| left.is_none() && earlier.reason != LEFT_RUNNING) {
                task.replicas = task.replicas.max(earlier.and_then(|earlier| earlier.replicas));
                tasks.retain(|task| task.from_cluster != old.name);
                tasks.push(task);
            }
        }
        // A binding that is placed for the first time waits for what an earlier one of its name was removing.
        if spec.clusters.is_empty() && !clusters.is_empty() && runs_alone(spec, self.facts.config) {
            let others = self.facts.fleet.names().filter(|name| share(clusters, name).is_none());
            for name in others.filter(|name| spec.task_of(name).is_none() && self.is_awaited(name)) {
                tasks.push(self.task(&TargetCluster { name: name.into(), replicas: 0 }, RESCHEDULED));
            }
        }
        for task in &mut tasks {
            // The wish of the person who unjoins may have changed since it began.
            if task.is_direct() && self.would_run_twice(&task.from_cluster, true, is_stranded) {
                *task = self.left_running(task.clone());
            }
            // One that was written by hand may have no time.
            if task.creation_timestamp.as_deref().and_then(time::parse).is_none() {
                task.creation_timestamp = Some(time::format(self.facts.clock.now));
            }
        }
        tasks
    }

    fn is_awaited(&self, cluster: &str) -> bool {
        self.facts.copies.copy(cluster).is_some_and(|copy| copy.ending == Some(Fate::DeleteAndAwait))
    }

    fn reason(&self, is_move: bool) -> &'static str {
        let binding = self.facts.binding;
        let total = |targets: &[TargetCluster]| targets.iter().map(|target| i64::from(target.replicas)).sum::<i64>();
        let is_divided = binding.spec.placement.as_ref().is_some_and(|it| it.strategy() != Strategy::Duplicated);
        let is_smaller = is_divided && i64::from(binding.spec.replicas) < total(&binding.spec.clusters);
        match self.taken {
            Some(Purpose::FailBack | Purpose::Undo) => FAILBACK,
            Some(Purpose::Unstick) => REBALANCED,
            _ if is_rebalance_due(binding) => REBALANCED,
            _ if is_smaller && !is_move => SCALED_DOWN,
            _ => RESCHEDULED,
        }
    }

    pub(super) fn task(&self, from: &TargetCluster, reason: &str) -> GracefulEvictionTask {
        let spec = &self.facts.binding.spec;
        GracefulEvictionTask {
            from_cluster: from.name.clone(),
            replicas: Some(from.replicas).filter(|replicas| *replicas > 0),
            reason: reason.into(),
            producer: "Scheduler".into(),
            purge_mode: if runs_alone(spec, self.facts.config) { PurgeMode::Directly } else { PurgeMode::Gracefully },
            clusters_before_failover: spec.clusters.iter().map(|target| target.name.clone()).collect(),
            ..GracefulEvictionTask::default()
        }
    }

    fn unjoin_of(&self, cluster: &str) -> Option<Unjoin> {
        self.standing(cluster)?.unjoin
    }

    /// Whether an unjoin leaves a copy running that no other may take the place of.
    fn must_be_left_running(&self, cluster: &str, is_move: bool, is_stranded: bool) -> bool {
        let is_tied = || self.unjoin_of(cluster).is_some() && self.tying_volume(cluster).is_some();
        !self.plan.memo.finished
            && (self.would_run_twice(cluster, is_move, is_stranded) || (is_move || is_stranded) && is_tied())
    }

    fn would_run_twice(&self, cluster: &str, is_move: bool, is_stranded: bool) -> bool {
        let runs_on = match self.unjoin_of(cluster) {
            Some(Unjoin::KeepWorkloads) => is_move || is_stranded,
            Some(Unjoin::Move) => is_stranded,
            // To abandon a cluster is to say that it runs nothing.
            Some(Unjoin::Abandon) | None => false,
        };
        runs_on
            && runs_alone(&self.facts.binding.spec, self.facts.config)
            && self.living(cluster).is_some_and(|copy| copy.role != Role::Support)
    }

    fn left_running(&self, task: GracefulEvictionTask) -> GracefulEvictionTask {
        let is_direct = runs_alone(&self.facts.binding.spec, self.facts.config)
            && self.unjoin_of(&task.from_cluster) != Some(Unjoin::Abandon);
        let purge_mode = if is_direct { PurgeMode::Directly } else { PurgeMode::Gracefully };
        GracefulEvictionTask { reason: LEFT_RUNNING.into(), purge_mode, ..task }
    }

    pub(super) fn close_tasks(&mut self, tasks: &mut Vec<GracefulEvictionTask>, clusters: &[TargetCluster]) {
        if tasks.is_empty() {
            return;
        }
        let copy =
            |cluster: &str| self.living(cluster).filter(|_| self.standing(cluster).is_some_and(Standing::is_sound));
        let successors = Successors::new(clusters, &self.plan.memo.floors, copy);
        tasks.retain(|task| self.is_open(task, clusters, &successors));
    }

    fn is_open(&mut self, task: &GracefulEvictionTask, clusters: &[TargetCluster], successors: &Successors) -> bool {
        let (from, spec) = (&task.from_cluster, &self.facts.binding.spec);
        let left = share(clusters, from);
        if task.reason == LEFT_RUNNING {
            // If its cluster has been joined again, the hub must first have taken the copy up.
            let is_taken_up =
                |copy: MemberCopy| copy.is_reported && (copy.works() || self.tying_volume(from).is_some());
            return if left.is_some() {
                !self.living(from).is_some_and(is_taken_up)
            } else {
                self.still_bars_starts(task)
            };
        }
        if left.is_some_and(|left| left >= task.replicas.unwrap_or(0)) && !task.bars_return() {
            return false;
        }
        let copy = self.facts.copies.copy(from).filter(|_| self.standing(from).is_some());
        let is_left_behind = |copy: &MemberCopy| copy.kept.as_ref().is_some_and(|kept| kept.hold == Hold::Volume);
        let is_required = spec.required_by.iter().any(|by| share(&by.clusters, from).is_some());
        match copy {
            Some(_) if task.is_direct() && !is_required => {
                if !self.is_up(from) {
                    let advice = format!("If it is gone for good, run `flotilla unjoin --force {from}`");
                    let message = format!("Nothing starts until {from} has removed its copy. {advice}.");
                    self.block("RemovalUnconfirmed", message);
                }
                true
            }
            Some(copy) if copy.is_living() && !is_left_behind(&copy) => {
                let (old, timeout) = ((&copy, self.is_up(from)), self.facts.config.timeout);
                let handover = successors.relieve(task, old, timeout, &mut self.facts.clock);
                if handover == Handover::Overdue && self.unjoin_of(from).is_none() {
                    let awaited = successors.awaited(from);
                    let message = format!("The copy in {from} stays until the one in {awaited} works as well.");
                    self.block("ReplacementUnhealthy", message);
                }
                let stays = left.is_some() || is_required;
                !stays || handover != Handover::Done && clusters.iter().any(|target| target.name != *from)
            }
            // Until its pods have gone, the task tells the scheduler that their room is coming.
            Some(_) if task.reason == PREEMPTED => true,
            _ => self.outlasts_its_copy(task, clusters, successors),
        }
    }

    /// A task also keeps the workload from coming straight back, and carries its state and its size to the next copy.
    fn outlasts_its_copy(
        &mut self,
        task: &GracefulEvictionTask,
        clusters: &[TargetCluster],
        successors: &Successors,
    ) -> bool {
        let is_unsent = |target: &TargetCluster| !self.living(&target.name).is_some_and(|copy| copy.is_current);
        // However long the removal took, the replacement must start with the state.
        if !task.preserved_label_state.is_empty() && clusters.iter().any(is_unsent) {
            return task.suppress_deletion != Some(false);
        }
        let is_carrying = !self.plan.memo.floors.is_empty()
            && (task.is_direct() || self.standing(&task.from_cluster).is_none_or(|it| it.unjoin.is_some()));
        let bars_return = task.bars_return() && self.standing(&task.from_cluster).is_some();
        task.suppress_deletion.map_or_else(
            || {
                (bars_return || is_carrying || !task.preserved_label_state.is_empty())
                    && !successors.have_taken_over()
                    && !is_overdue(task, self.facts.config.timeout, &mut self.facts.clock)
            },
            |is_suppressed| is_suppressed && bars_return,
        )
    }

    fn still_bars_starts(&mut self, task: &GracefulEvictionTask) -> bool {
        let binding = self.facts.binding;
        let may_start_empty = !task.is_direct() && binding.spec.volume_policy == VolumePolicy::LeaveBehind;
        if may_start_empty || task.suppress_deletion == Some(false) {
            return false;
        }
        let risk = if task.is_direct() { "run twice" } else { "start on an empty volume" };
        let (from, name) = (&task.from_cluster, &binding.metadata.name);
        let message = format!(
            "It was left running in {from}, and is sent nowhere else, where it would {risk}. To send it, run \
             `flotilla prune {name} --keep-copies` in its namespace."
        );
        self.block(LEFT_RUNNING, message);
        true
    }
}
