//! Decides, for each of a binding's copies, whether it stays, is kept for now, or goes, and how.
//!
//! Every [`Verdict::Remove`] below is a rule that allows a removal. There are no others.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::karmada::binding::{GracefulEvictionTask, PREEMPTIBLE, ResourceBinding, ResourceBindingSpec};
use flotilla_api::karmada::eviction::{FAILBACK, LEFT_RUNNING, PREEMPTED, REBALANCED, RESCHEDULED, SCALED_DOWN};
use flotilla_api::karmada::removal::{Fate, Hold, Kept, PRUNE, Reason, Removal, Standing, Unjoin, Withdrawal, named};
use flotilla_api::time;
use flotilla_scheduler::why_skipped;
use jiff::{SignedDuration, Timestamp};

use crate::handover::{Handover, Successors};
use crate::moves::Memo;
use crate::usage::Cause;
use crate::withdrawal::{self, Lanes, Wait};
use crate::{Clock, Config, MemberCopy, Role};

/// How long the copies of a deleted binding wait for their policy to make another.
const REBINDING: SignedDuration = SignedDuration::from_secs(10);

/// What surrounds a binding's copies.
pub trait Surroundings: Sync {
    /// None if it is not joined.
    fn standing(&self, cluster: &str) -> Option<Standing>;

    /// The copy there that this one must stay beside, in words.
    fn user(&self, cluster: &str, cause: Cause) -> Option<String>;

    /// How requests reach the copy there, and how far its `withdrawal` has come. A forecast takes them to end at once.
    fn lanes(&self, _cluster: &str, _withdrawal: Option<&Withdrawal>) -> Lanes {
        Lanes::default()
    }
}

pub struct Facts<'a> {
    /// None once it has gone. Copies that were kept outlast it.
    pub binding: Option<&'a ResourceBinding>,
    /// Why it is being deleted. See [`why_ending`].
    pub ending: Option<Reason>,
    /// Whether its template is being deleted in the foreground, and so waits for the copies.
    pub is_awaited: bool,
    /// See [`is_preserved`].
    pub is_preserved: bool,
    /// Whether the Works of the clusters that it lists are written, or can be.
    pub is_sent: bool,
    pub copies: &'a BTreeMap<String, MemberCopy>,
    pub around: &'a dyn Surroundings,
    pub config: &'a Config,
    pub clock: Clock,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It is wanted where it is.
    Stay,
    Keep(Kept),
    Remove(Removal),
}

/// A copy that has no verdict stays as it is, until something else has had its turn.
#[derive(Debug, Default)]
pub struct Plan {
    pub verdicts: BTreeMap<String, Verdict>,
    /// The copies that go although they may still have requests, and why they may.
    pub cut_short: BTreeMap<String, String>,
    pub wake: Option<Timestamp>,
}

/// What has become of a binding's template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Template {
    Present { is_claimed: bool },
    Deleted { with_its_namespace: bool },
}

/// Why a binding is being deleted. Only its template's deletion, or a person's express wish, takes its copies along.
pub fn why_ending(binding: &ResourceBinding, template: Template) -> Reason {
    let is_owned = !binding.metadata.owner_references.is_empty();
    match template {
        _ if asked_for(binding).is_some() => Reason::Pruned,
        _ if !is_owned && binding.is_hand_written() => Reason::BindingDeleted,
        Template::Deleted { with_its_namespace: true } => Reason::NamespaceDeleted,
        Template::Deleted { .. } if is_owned => Reason::TemplateDeleted,
        Template::Present { is_claimed } if is_claimed || binding.is_only_a_dependency() => Reason::Unbound,
        _ => Reason::OrphanDeleted,
    }
}

/// Whether the old copy must have gone before a new one starts. Either half of `failover` can ask for that, and it
/// then holds for every kind of move.
pub fn runs_alone(spec: &ResourceBindingSpec, config: &Config) -> bool {
    let failover = spec.failover.as_ref();
    let on_eviction = failover.and_then(|it| it.cluster.as_ref()).map(|terms| terms.purge_mode);
    let on_failure = failover.and_then(|it| it.application.as_ref()).map(|terms| terms.purge_mode);
    on_eviction.unwrap_or_default().or(config.purge_mode).is_direct() || on_failure.unwrap_or_default().is_direct()
}

/// Whether no copy may start or grow yet, since a copy that must not have company still runs.
pub fn bars_starts(binding: &ResourceBinding, copies: &BTreeMap<String, MemberCopy>, config: &Config) -> bool {
    let (spec, wanted) = (&binding.spec, binding.spec.targets());
    let is_in_the_way = |(cluster, copy): (&String, &MemberCopy)| {
        let goes_first = match (spec.task_of(cluster), copy.ending) {
            // To delete its task is to say that it no longer runs. One that never had a task is waited for.
            (None, Some(fate)) => fate == Fate::DeleteAndAwait && copy.ended_for == Some(Reason::Unplaced),
            (task, _) => goes_first(spec, task, copy, config),
        };
        goes_first && !wanted.contains(cluster.as_str())
    };
    let runs_elsewhere =
        |task: &GracefulEvictionTask| task.reason == LEFT_RUNNING && !wanted.contains(&*task.from_cluster);
    spec.graceful_eviction_tasks.iter().any(runs_elsewhere) || copies.iter().any(is_in_the_way)
}

fn goes_first(
    spec: &ResourceBindingSpec,
    task: Option<&GracefulEvictionTask>,
    copy: &MemberCopy,
    config: &Config,
) -> bool {
    let is_placed_by_others = spec.placement.is_some() && !spec.clusters.is_empty();
    copy.role != Role::Support
        && task.map_or(is_placed_by_others && runs_alone(spec, config), GracefulEvictionTask::is_direct)
}

/// Whether a binding's copies are to run on when they leave. A person who prunes it has the last word.
pub fn is_preserved(binding: &ResourceBinding, by_its_policy: bool) -> bool {
    let asked = asked_for(binding).filter(|_| binding.metadata.deletion_timestamp.is_some());
    let wished = by_its_policy || binding.spec.preserve_resources_on_deletion == Some(true);
    asked.map_or(wished, |fate| fate == Fate::Release)
}

/// It holds only for as long as the binding is an orphan.
fn asked_for(binding: &ResourceBinding) -> Option<Fate> {
    named(binding.metadata.annotations.get(PRUNE).filter(|_| binding.is_orphan())?)
}

pub fn plan(facts: Facts) -> Plan {
    let wanted = facts.binding.filter(|_| facts.ending.is_none()).map(|it| it.spec.targets()).unwrap_or_default();
    let mut planner =
        Planner { clock: facts.clock, facts: &facts, wanted, successors: None, cut_short: BTreeMap::new() };
    let mut verdicts = BTreeMap::new();
    for (cluster, copy) in facts.copies.iter().filter(|(_, copy)| copy.is_living()) {
        let site = Site { cluster, copy, standing: facts.around.standing(cluster).unwrap_or_default() };
        verdicts.extend(planner.verdict(&site).map(|verdict| (cluster.clone(), verdict)));
    }
    Plan { verdicts, cut_short: planner.cut_short, wake: planner.clock.wake }
}

struct Planner<'a> {
    facts: &'a Facts<'a>,
    wanted: BTreeSet<&'a str>,
    successors: Option<Successors>,
    cut_short: BTreeMap<String, String>,
    clock: Clock,
}

/// One copy in one cluster.
struct Site<'a> {
    cluster: &'a str,
    copy: &'a MemberCopy,
    standing: Standing,
}

impl Planner<'_> {
    fn verdict(&mut self, site: &Site) -> Option<Verdict> {
        let Facts { binding, ending, .. } = *self.facts;
        if self.wanted.contains(site.cluster) && site.standing.unjoin.is_none() {
            return Some(Verdict::Stay);
        }
        let verdict = match (site.copy.prune, binding, ending) {
            (Some(fate), ..) => self.prune(site, fate),
            (_, Some(binding), None) if site.standing.unjoin.is_some() => self.unjoin(site, binding)?,
            (_, Some(binding), None) => self.depart(site, binding)?,
            (_, _, Some(reason)) => self.end(site, reason),
            (_, None, None) => self.end(site, site.copy.kept.as_ref()?.reason),
        };
        let Verdict::Remove(removal) = verdict else { return Some(verdict) };
        Some(match wait_for_approval(removal, &site.standing, site.copy, self.clock.now) {
            Verdict::Remove(removal) => self.wait_for_requests(site, removal),
            held => held,
        })
    }

    /// Only a move waits. Whoever deletes or prunes wants the copy gone, and a member that is down gets no requests.
    fn wait_for_requests(&mut self, site: &Site, removal: Removal) -> Verdict {
        let Facts { binding, ending, around, config, .. } = *self.facts;
        let is_a_move = ending.is_none() && site.copy.prune.is_none() && removal.fate != Fate::Release;
        let may_wait = is_a_move && !site.standing.is_down && !config.traffic_timeout.is_zero();
        let Some(binding) = binding.filter(|_| may_wait) else { return Verdict::Remove(removal) };
        let earlier = site.copy.kept.as_ref().and_then(|kept| kept.withdrawal.as_ref());
        let has_successor = removal.fate == Fate::Delete && !binding.spec.clusters.is_empty();
        let lanes = around.lanes(site.cluster, earlier);
        match withdrawal::wait(lanes, earlier, has_successor, config.traffic_timeout, &mut self.clock) {
            Wait::Over => {}
            Wait::CutShort(why) => drop(self.cut_short.insert(site.cluster.into(), why)),
            Wait::For(withdrawal, why) => {
                let kept = kept(site.copy, removal.reason, Hold::Traffic, why, self.clock.now);
                return Verdict::Keep(Kept { withdrawal: Some(withdrawal), ..kept });
            }
        }
        Verdict::Remove(removal)
    }

    /// A person has named this very copy.
    fn prune(&self, site: &Site, fate: Fate) -> Verdict {
        let in_use =
            (site.copy.is_volume && fate != Fate::Release).then(|| self.in_use(site, Reason::Pruned, Cause::Move));
        in_use.flatten().unwrap_or(remove(Reason::Pruned, fate))
    }

    /// The binding is being deleted, or has gone.
    fn end(&mut self, site: &Site, reason: Reason) -> Verdict {
        let copy = site.copy;
        let was_in_use = copy.kept.as_ref().is_some_and(|kept| kept.hold == Hold::InUse && kept.reason == reason);
        let was_brought_along = self.facts.binding.is_some_and(ResourceBinding::is_only_a_dependency);
        let is_spared = self.facts.is_preserved
            || self.facts.binding.is_none() && copy.is_preserved
            || copy.is_used_by_released && (was_in_use || was_brought_along);
        match reason {
            Reason::Unbound if site.standing.unjoin.is_none() && !self.has_waited_for_binding(copy) => self.keep(
                site,
                reason,
                Hold::Rebinding,
                "its binding was deleted, and its policy may make another".into(),
            ),
            _ if is_spared => remove(reason, Fate::Release),
            Reason::TemplateDeleted | Reason::NamespaceDeleted => {
                let fate = if self.facts.is_awaited { Fate::DeleteAndAwait } else { Fate::Delete };
                self.in_use(site, reason, Cause::Deletion).unwrap_or(remove(reason, fate))
            }
            Reason::Pruned => self.in_use(site, reason, Cause::Move).unwrap_or(remove(reason, Fate::Delete)),
            Reason::BindingDeleted if !copy.is_volume => {
                self.in_use(site, reason, Cause::Deletion).unwrap_or(remove(reason, Fate::Delete))
            }
            _ => remove(reason, Fate::Release),
        }
    }

    fn has_waited_for_binding(&mut self, copy: &MemberCopy) -> bool {
        let waiting = copy.kept.as_ref().filter(|kept| kept.reason == Reason::Unbound);
        let since = waiting.and_then(|kept| time::parse(&kept.since)).unwrap_or(self.clock.now);
        self.clock.has_run_out(since, REBINDING, REBINDING)
    }

    /// The binding no longer lists the cluster.
    fn depart(&mut self, site: &Site, binding: &ResourceBinding) -> Option<Verdict> {
        let (spec, copy) = (&binding.spec, site.copy);
        let task = spec.task_of(site.cluster);
        let reason = reason_for(binding, task, site);
        if binding.is_orphan() {
            return Some(self.keep(site, reason, Hold::Orphaned, "its policy is gone".into()));
        }
        if !binding.is_scheduled() {
            return None;
        }
        // The one removal that waits for no replacement. Its class has agreed to that, and there is no room for one.
        let is_preempted = reason == Reason::Preempted
            && binding.metadata.annotations.contains_key(PREEMPTIBLE)
            && task.is_some_and(|task| task.suppress_deletion != Some(true))
            && !self.facts.is_preserved;
        if is_preempted && binding.is_unschedulable() {
            return Some(self.in_use(site, reason, Cause::Move).unwrap_or(remove(reason, Fate::DeleteAndAwait)));
        }
        if goes_first(spec, task, copy, self.facts.config)
            && task.is_none_or(|task| task.suppress_deletion != Some(true))
        {
            return Some(self.make_way(site, spec, reason));
        }
        if let Some(kept) = self.in_use(site, reason, Cause::Move) {
            return Some(kept);
        }
        let is_spared = self.facts.is_preserved || copy.is_used_by_released;
        if copy.is_volume && !is_spared {
            return Some(self.keep(site, reason, Hold::Volume, "it may hold data".into()));
        }
        let is_unwanted = reason == Reason::NoLongerNeeded && spec.clusters.is_empty();
        let handover = if is_unwanted || copy.is_volume { Handover::Done } else { self.handover(site, binding) };
        let awaited = || self.successors.as_ref().map(|them| them.awaited(site.cluster)).unwrap_or_default();
        Some(match handover {
            Handover::Done if self.facts.is_sent && is_preempted && !is_spared => remove(reason, Fate::DeleteAndAwait),
            Handover::Done if self.facts.is_sent || spec.clusters.is_empty() => {
                remove(reason, if is_spared { Fate::Release } else { Fate::Delete })
            }
            Handover::Done => self.keep(site, reason, Hold::Replacement, "its replacement cannot be rendered".into()),
            Handover::Waiting => {
                self.keep(site, reason, Hold::Replacement, format!("it is not yet healthy in {}", awaited()))
            }
            Handover::Overdue => {
                self.keep(site, reason, Hold::ReplacementUnhealthy, format!("it works less well in {}", awaited()))
            }
            Handover::Suppressed => {
                self.keep(site, reason, Hold::Suppressed, "its eviction task has suppressDeletion".into())
            }
        })
    }

    /// It must not run twice, so it is deleted even if its policy preserves it. But only once its successor can start.
    fn make_way(&self, site: &Site, spec: &ResourceBindingSpec, reason: Reason) -> Verdict {
        let can_start = |cluster: &str| {
            let standing = self.facts.around.standing(cluster);
            standing.is_some_and(|it| it.is_sound() && !it.is_restored) && !spec.is_suspended(cluster)
        };
        if self.facts.is_sent && spec.clusters.iter().any(|target| can_start(&target.name)) {
            remove(reason, Fate::DeleteAndAwait)
        } else {
            self.keep(site, reason, Hold::Replacement, "its replacement cannot start yet".into())
        }
    }

    /// What can move does, and the rest runs on without the hub's marks.
    fn unjoin(&mut self, site: &Site, binding: &ResourceBinding) -> Option<Verdict> {
        let (spec, copy, reason) = (&binding.spec, site.copy, Reason::Unjoined);
        let (task, release) = (spec.task_of(site.cluster), remove(Reason::Unjoined, Fate::Release));
        let is_listed = spec.clusters.iter().any(|target| target.name == site.cluster);
        let is_direct = goes_first(spec, task, copy, self.facts.config);
        let is_left_running = task.is_some_and(|task| task.reason == LEFT_RUNNING);
        let is_brought_along =
            binding.is_only_a_dependency() || copy.role == Role::Support && task.is_none() && !is_listed;
        let has_nowhere_to_go = spec.clusters.is_empty() || binding.is_unschedulable() || Memo::of(binding).finished;
        let stays = site.standing.unjoin != Some(Unjoin::Move)
            || is_listed
            || binding.is_orphan()
            || is_left_running
            || has_nowhere_to_go && !is_brought_along
            || copy.is_used_by_released && !is_direct;
        // The scheduler must first have seen the copy, to know whether another may be started.
        let is_about_to_be_replaced = stays
            && is_direct
            && task.is_some_and(|task| task.reason != LEFT_RUNNING)
            && site.standing.unjoin != Some(Unjoin::Abandon);
        if why_skipped(binding).is_none() && (is_listed || is_about_to_be_replaced) {
            return None;
        }
        if stays || copy.is_container {
            return Some(release);
        }
        if is_direct {
            return Some(self.make_way(site, spec, reason));
        }
        if let Some(kept) = self.in_use(site, reason, Cause::Move) {
            return Some(kept);
        }
        if copy.is_volume || self.facts.is_preserved {
            return Some(release);
        }
        Some(match if is_brought_along { Handover::Done } else { self.handover(site, binding) } {
            Handover::Done => remove(reason, Fate::Delete),
            Handover::Waiting => {
                let awaited = self.successors.as_ref().map(|them| them.awaited(site.cluster)).unwrap_or_default();
                self.keep(site, reason, Hold::Replacement, format!("it is not yet healthy in {awaited}"))
            }
            Handover::Overdue | Handover::Suppressed => release,
        })
    }

    fn handover(&mut self, site: &Site, binding: &ResourceBinding) -> Handover {
        let Facts { copies, around, config, .. } = *self.facts;
        let successors = self.successors.get_or_insert_with(|| {
            let is_sound = |cluster: &str| around.standing(cluster).is_some_and(|standing| standing.is_sound());
            let copy =
                |cluster: &str| copies.get(cluster).filter(|copy| copy.is_living() && is_sound(cluster)).cloned();
            Successors::new(&binding.spec.clusters, &Memo::of(binding).floors, copy)
        });
        let untold = GracefulEvictionTask {
            from_cluster: site.cluster.into(),
            creation_timestamp: site.copy.kept.as_ref().map(|kept| kept.since.clone()),
            ..GracefulEvictionTask::default()
        };
        let task = binding.spec.task_of(site.cluster).unwrap_or(&untold);
        successors.relieve(task, (site.copy, !site.standing.is_down), config.timeout, &mut self.clock)
    }

    fn in_use(&self, site: &Site, reason: Reason, cause: Cause) -> Option<Verdict> {
        if site.copy.role == Role::Pods && cause == Cause::Deletion {
            return None;
        }
        let user = self.facts.around.user(site.cluster, cause)?;
        Some(self.keep(site, reason, Hold::InUse, format!("{user} is still there, and needs it")))
    }

    fn keep(&self, site: &Site, reason: Reason, hold: Hold, message: String) -> Verdict {
        Verdict::Keep(kept(site.copy, reason, hold, message, self.clock.now))
    }
}

fn remove(reason: Reason, fate: Fate) -> Verdict {
    Verdict::Remove(Removal { reason, fate })
}

fn reason_for(binding: &ResourceBinding, task: Option<&GracefulEvictionTask>, site: &Site) -> Reason {
    let was_brought_along =
        binding.is_only_a_dependency() || site.copy.role == Role::Support && why_skipped(binding).is_none();
    match task.map(|task| task.reason.as_str()) {
        Some(FAILBACK) => Reason::FailedBack,
        Some(REBALANCED) => Reason::Rebalanced,
        Some(PREEMPTED) => Reason::Preempted,
        Some(SCALED_DOWN) => Reason::ScaledDown,
        Some(_) if site.standing.is_draining => Reason::Drained,
        Some(RESCHEDULED) => Reason::Moved,
        Some(_) => Reason::Evicted,
        // The task of a volume that is left behind ends, and its reason stands.
        None => match &site.copy.kept {
            Some(kept) if kept.hold == Hold::Volume => kept.reason,
            _ if was_brought_along => Reason::NoLongerNeeded,
            _ => Reason::Unplaced,
        },
    }
}

/// It counts from when the copy was first to leave, whatever has kept it since.
pub(crate) fn kept(copy: &MemberCopy, reason: Reason, hold: Hold, message: String, now: Timestamp) -> Kept {
    let earlier = copy.kept.as_ref().filter(|it| (it.reason == Reason::Unbound) == (reason == Reason::Unbound));
    let since = earlier.map_or_else(|| time::format(now), |earlier| earlier.since.clone());
    let worked = copy.works() || earlier.is_some_and(|earlier| earlier.worked);
    Kept { reason, hold, message, since, worked, withdrawal: None }
}

/// Nothing leaves a cluster that the hub knows only from a backup, whoever asks. One that is abandoned is not touched.
pub fn wait_for_approval(removal: Removal, standing: &Standing, copy: &MemberCopy, now: Timestamp) -> Verdict {
    if !standing.is_restored || standing.unjoin == Some(Unjoin::Abandon) {
        return Verdict::Remove(removal);
    }
    Verdict::Keep(kept(copy, removal.reason, Hold::Restored, "the hub was restored from a backup".into(), now))
}
