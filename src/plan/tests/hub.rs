//! The hub's turns: the planners decide, and this carries it out as the controllers do.

use std::sync::Arc;

use flotilla_api::condition::Condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{BindingSnapshot, ResourceBinding, TargetCluster, binding_key};
use flotilla_api::karmada::eviction::SCALED_DOWN;
use flotilla_api::karmada::removal::*;
use flotilla_api::karmada::work::{AT_LEAST, FLOOR, Health, SHARE, Vitals, Work, binding_marks};
use flotilla_api::time;
use flotilla_api::well_known::AWAIT_REMOVAL;
use flotilla_scheduler::why_skipped;
use jiff::SignedDuration;
use serde_json::{Value, from_value, json};

use super::apps::TOLERATED_SECONDS;
use super::*;
use crate::brake::{Case, Limits};
use crate::moves::{Copies, Memo};
use crate::removal::{self, Surroundings, Template, Verdict};
use crate::usage::{Cause, Lag};
use crate::world::View;
use crate::{Clock, Config, MemberCopy};

pub const LIMITS: Limits = Limits { share: 0.5, minimum: 3 };

/// What a planner sees, less what a planted bug hides.
struct Seen<'a> {
    view: View<'a>,
    sim: &'a Sim,
}

impl Copies for Seen<'_> {
    fn copy(&self, cluster: &str) -> Option<MemberCopy> {
        self.view.copy(cluster)
    }

    fn volume(&self, cluster: &str) -> Option<String> {
        self.view.volume(cluster).filter(|_| !self.sim.is_planted(Rule::DataStays))
    }

    fn may_evict(&self) -> bool {
        true
    }
}

impl Surroundings for Seen<'_> {
    fn standing(&self, cluster: &str) -> Option<Standing> {
        self.view.standing(cluster)
    }

    fn user(&self, cluster: &str, cause: Cause) -> Option<String> {
        let is_outdated = self.sim.is_held_back(cluster) && !self.sim.is_planted(Rule::StableRevisionKeepsItsConfig);
        let user = self.view.user_given(cluster, cause, Lag { is_outdated, is_cut_off: false });
        user.filter(|_| !self.sim.is_planted(Rule::ApplicationMovesAsOne))
    }
}

impl Sim {
    pub(super) fn new(seed: u64, planted: Option<Rule>) -> Self {
        let vitals = move |manifest: &Value, status: &Value| Vitals {
            ready: status["ready"]
                .as_i64()
                .map(|ready| ready as i32)
                .filter(|_| planted != Some(Rule::LastWorkingCopyStays) || manifest["kind"] != "DaemonSet"),
            is_finished: status["finished"] == true && planted != Some(Rule::FinishedStaysFinished),
            is_autoscaled: manifest.name() == "autoscaled" && planted != Some(Rule::ReadyReplicasHold),
            has_old_pods: false,
            ..Vitals::default()
        };
        let clock = Clock::new(Timestamp::UNIX_EPOCH, Timestamp::UNIX_EPOCH);
        let hub = Hub {
            world: World::new(Default::default(), Config::default(), clock, Arc::new(vitals)),
            clusters: BTreeMap::new(),
            bindings: APPS.map(|app| (app, app.binding())).into(),
            templates: APPS.into(),
            is_rolling_out: false,
        };
        let mut sim = Self {
            random: StdRng::seed_from_u64(seed),
            planted,
            hub,
            brake: Brake::new(LIMITS),
            uptime: Duration::ZERO,
            backup: None,
            members: CLUSTERS.map(|name| (name, Member::default())).into(),
            witness: Witness::default(),
            story: Vec::new(),
            broken: None,
        };
        CLUSTERS.into_iter().for_each(|name| sim.join(name));
        sim
    }

    pub(super) fn join(&mut self, name: &str) {
        let status = json!({"apiEnablements": App::served(), "resourceSummary": {"allocatable": {"pods": "99"}}});
        let cluster = json!({"metadata": {"name": name, "labels": {"env": "prod"}}, "status": status});
        self.hub.clusters.insert(name.into(), from_value(cluster).unwrap());
        self.read_clusters();
    }

    pub(super) fn read_clusters(&mut self) {
        let Hub { world, clusters, .. } = &mut self.hub;
        for (name, cluster) in clusters.iter_mut() {
            cluster.status.conditions = vec![Condition::new("Ready", !self.members[&**name].is_down, "", "")];
        }
        world.fleet = clusters.values().cloned().collect();
        world.suspicion = world.suspicion.after(&world.fleet, &world.config, world.clock.now);
    }

    pub(super) fn standing(&self, cluster: &str) -> Standing {
        self.hub.clusters.get(cluster).map(Standing::of).unwrap_or_default()
    }

    pub(super) fn is_held_back(&self, cluster: &str) -> bool {
        self.hub.is_rolling_out && cluster != CLUSTERS[0]
    }

    pub(super) fn edit_work(&mut self, cluster: &str, app: App, change: impl FnOnce(&mut Work)) {
        if let Some(old) = self.hub.world.work(cluster, &app.work_name()) {
            let mut new = old.clone();
            change(&mut new);
            if new != *old {
                self.hub.world.set_work(cluster, &app.work_name(), Some(new));
            }
        }
    }

    pub(super) fn schedule(&mut self, app: App) {
        let living = self.hub.bindings.get(&app).filter(|binding| binding.metadata.deletion_timestamp.is_none());
        let Some(mut binding) = living.cloned() else { return };
        if app == App::Data {
            let user = self.hub.bindings.get(&App::Db).map(|db| &db.spec);
            let lingering = user.iter().flat_map(|db| db.lingering()).map(|task| &task.from_cluster);
            let names = user.iter().flat_map(|db| &db.clusters).map(|target| &target.name).chain(lingering);
            let clusters = names.map(|name| TargetCluster { name: name.clone(), replicas: 0 }).collect();
            binding.spec.required_by = vec![BindingSnapshot { clusters, ..BindingSnapshot::default() }];
        } else if why_skipped(&binding).is_none() {
            let before = binding.spec.clone();
            let seen = Seen { view: self.hub.world.view(app.work_name()), sim: self };
            let plan = self.hub.world.schedule_with(&mut binding, &seen);
            let affinity = before.placement.as_ref().and_then(|placement| placement.cluster_affinity.as_ref());
            if !self.hub.clusters.values().any(|cluster| affinity.is_some_and(|it| it.matches(cluster))) {
                binding.spec.clusters.retain(|_| !self.is_planted(Rule::NoMatchRemovesNothing));
                let is_gone =
                    |name: &str| self.hub.clusters.get(name).is_none_or(|it| it.metadata.deletion_timestamp.is_some());
                let holds = before.clusters.iter().all(|old| binding.spec.clusters.contains(old) || is_gone(&old.name));
                self.check(Rule::NoMatchRemovesNothing, holds, || format!("{app:?} lost a cluster"));
            }
            if before.clusters != binding.spec.clusters {
                let shares =
                    Vec::from_iter(binding.spec.clusters.iter().map(|it| format!("{}={}", it.name, it.replicas)));
                self.story
                    .push(format!("  {app:?} is placed on {shares:?}, with floors {:?}", Memo::of(&binding).floors));
            }
            if before.graceful_eviction_tasks.is_empty() && before.clusters != binding.spec.clusters {
                self.note_ready(app, &before.clusters);
            }
            if app == App::Watched {
                self.check_timers(&binding, plan.blocked.is_some());
            }
        }
        self.hub.bindings.insert(app, binding);
    }

    fn check_timers(&mut self, binding: &ResourceBinding, is_blocked: bool) {
        let (Clock { now, leading_since, .. }, copies) =
            (self.hub.world.clock, self.hub.world.copies(&App::Watched.work_name()));
        let earlier = std::mem::take(&mut self.witness.unhealthy_since);
        for TargetCluster { name, .. } in &binding.spec.clusters {
            let is_sick = copies.get(name).is_some_and(|copy| copy.is_living() && copy.health == Health::Unhealthy);
            let was_listed = self.hub.bindings[&App::Watched].spec.clusters.iter().any(|old| old.name == *name);
            if is_sick && was_listed && !self.members[&**name].is_down {
                let since = earlier.get(name).copied().unwrap_or(now);
                self.witness.unhealthy_since.insert(name.clone(), since);
                let due = (since + SignedDuration::from_secs(TOLERATED_SECONDS))
                    .max(leading_since + SignedDuration::from_secs(5));
                let is_late = now >= due + SignedDuration::from_secs(5) && !is_blocked;
                self.check(Rule::TimersSurvive, !is_late, || format!("unhealthy in {name} since {since}"));
            }
        }
    }

    pub(super) fn render(&mut self, app: App) {
        let (name, binding) = (app.work_name(), self.hub.bindings.get(&app).cloned());
        let ending = binding.as_ref().filter(|binding| binding.metadata.deletion_timestamp.is_some()).map(|binding| {
            let template = match self.hub.templates.contains(&app) && !self.is_planted(Rule::OrphansRunOn) {
                true => Template::Present { is_claimed: !binding.is_orphan() },
                false => Template::Deleted { with_its_namespace: false },
            };
            removal::why_ending(binding, template)
        });
        let sendable = binding.as_ref().filter(|it| ending.is_none() && it.is_scheduled() && !it.is_orphan());
        if let Some(binding) = sendable {
            let is_barred = removal::bars_starts(binding, &self.hub.world.copies(&name), &self.hub.world.config);
            if !is_barred || self.is_planted(Rule::NeverTwice) {
                binding.spec.targets().into_iter().for_each(|cluster| self.write(app, binding, cluster));
            }
        }
        let (world, copies) = (&self.hub.world, self.hub.world.copies(&name));
        let plan = removal::plan(removal::Facts {
            is_awaited: false,
            binding: binding.as_ref(),
            ending,
            is_preserved: binding.as_ref().is_some_and(|binding| removal::is_preserved(binding, false)),
            is_sent: sendable.is_some(),
            copies: &copies,
            around: &Seen { view: world.view(name.clone()), sim: self },
            config: &world.config,
            clock: world.clock,
        });
        for (cluster, verdict) in plan.verdicts {
            if verdict == Verdict::Stay && copies[&cluster].kept.is_none() {
                self.brake.forget(&cluster, &name, self.uptime);
                continue;
            }
            let (standing, now) = (self.standing(&cluster), self.hub.world.clock.now);
            let case = Case { cluster: &cluster, work: &name, copy: &copies[&cluster], standing: &standing, verdict };
            let sizes = self.hub.world.sizes()[&cluster];
            if let Some(verdict) = self.brake.judge(case, sizes, (now, self.uptime)) {
                self.carry_out(app, &cluster, verdict);
            }
        }
        if ending.is_some() {
            self.hub.bindings.remove(&app);
        }
    }

    fn write(&mut self, app: App, binding: &ResourceBinding, cluster: &str) {
        let (spec, standing, old) =
            (&binding.spec, self.standing(cluster), self.hub.world.work(cluster, &app.work_name()));
        let is_open = self.hub.clusters.contains_key(cluster) && standing.unjoin.is_none();
        if !is_open || old.is_some_and(|old| old.metadata.deletion_timestamp.is_some()) {
            return;
        }
        let lingering = spec.lingering().find(|task| task.from_cluster == cluster).and_then(|task| task.replicas);
        let share = spec.clusters.iter().find(|it| it.name == cluster && spec.is_workload());
        let share = share.map(|target| target.replicas.max(lingering.unwrap_or(0)));
        let floor = Memo::of(binding).floors.get(cluster).copied();
        let mut manifest = app.manifest(self.hub.is_rolling_out && !self.is_held_back(cluster));
        manifest.set(&["spec", "replicas"], share);
        let least = floor.filter(|floor| Some(*floor) > share || app == App::Autoscaled);
        manifest.set(&["metadata", "annotations", AT_LEAST], least.map(|least| least.to_string()));

        let mut work = old.cloned().unwrap_or_default();
        work.metadata.generation += i64::from(*work.manifest() != manifest);
        work.spec.workload.manifests = vec![manifest];
        work.spec.preserve_resources_on_deletion = spec.preserve_resources_on_deletion;
        work.spec.suspend_dispatching = standing.is_restored.then_some(true);
        let marks = &mut work.metadata.annotations;
        marks.retain(|key, _| key == USED_BY_RELEASED);
        marks.extend(binding_marks(&binding_key(&binding.metadata.namespace, &binding.metadata.name)));
        marks.extend(
            [(SHARE, share), (FLOOR, floor)].iter().filter_map(|(key, it)| Some(((*key).into(), (*it)?.to_string()))),
        );
        work.metadata.labels.clear();
        if old != Some(&work) {
            self.hub.world.set_work(cluster, &app.work_name(), Some(work));
        }
    }

    fn carry_out(&mut self, app: App, cluster: &str, verdict: Verdict) {
        let (kept, removal) = match verdict {
            Verdict::Stay => (None, None),
            Verdict::Keep(kept) => (Some(kept), None),
            Verdict::Remove(removal) => (None, Some(removal)),
        };
        if let Some(Removal { reason, fate }) = removal {
            self.story.push(format!("  {app:?} leaves {cluster}: {reason} {fate}"));
            self.witness.removals.push(reason);
            if fate == Fate::Release {
                let running_on = self.ready_in(cluster, app);
                self.witness.ready.entry(app).and_modify(|owed| *owed -= running_on);
                self.witness.released.insert((cluster.into(), app));
                let needed = self.hub.world.needed_by(cluster, &app.work_name());
                for used in APPS.into_iter().filter(|used| needed.contains(&used.work_name())) {
                    self.edit_work(cluster, used, |it| {
                        drop(it.metadata.annotations.insert(USED_BY_RELEASED.into(), app.name()))
                    });
                }
            } else {
                self.check_deletion(app, cluster, reason);
            }
        }
        let now = time::format(self.hub.world.clock.now);
        self.edit_work(cluster, app, |Work { metadata, spec, .. }| {
            metadata.labels.remove(KEPT);
            metadata.annotations.remove(KEPT_BECAUSE);
            metadata.labels.extend(kept.as_ref().map(|kept| (KEPT.into(), kept.hold.state().to_string())));
            metadata.annotations.extend(kept.map(|kept| (KEPT_BECAUSE.into(), json!(kept).to_string())));
            if let Some(Removal { reason, fate }) = removal {
                metadata.annotations.insert(REASON.into(), reason.to_string());
                metadata
                    .annotations
                    .extend((fate == Fate::DeleteAndAwait).then(|| (AWAIT_REMOVAL.into(), "true".into())));
                spec.preserve_resources_on_deletion = Some(fate == Fate::Release);
                metadata.deletion_timestamp = Some(now);
            }
        });
    }

    /// A deletion is judged when it is decided. What fails between then and the member's acting is no fault of that.
    fn check_deletion(&mut self, app: App, cluster: &str, reason: Reason) {
        let what = || format!("{app:?} is deleted from {cluster}");
        let user = app
            .user()
            .and_then(|user| self.members[cluster].copies.get(&user).filter(|it| it.uses(app)).map(|it| (user, it)));
        let (is_used, is_user_managed) = (user.is_some(), user.is_some_and(|(user, _)| self.has_work(cluster, user)));
        if reason == Reason::TemplateDeleted {
            let rule = if self.witness.was_restored { Rule::RestoreChangesNothing } else { Rule::OrphansRunOn };
            self.check(rule, self.witness.deleted.contains(&app), what);
            let is_needed = app == App::Conf && is_user_managed && self.is_held_back(cluster);
            return self.check(Rule::StableRevisionKeepsItsConfig, !is_needed || self.witness.was_restored, what);
        }
        let was_taken_up = self.witness.was_restored || self.witness.released.contains(&(cluster.into(), app));
        let is_revised = app == App::Conf && self.hub.is_rolling_out && !self.is_held_back(cluster);
        self.check(Rule::ApplicationMovesAsOne, !is_used || is_revised || !is_user_managed && was_taken_up, what);
        if !app.has_pods() || app == App::Solo || self.ready_in(cluster, app) == 0 {
            return;
        }
        let others = CLUSTERS.into_iter().filter(|other| *other != cluster && !self.members[other].is_down);
        let left: i32 = others.filter(|other| self.has_work(other, app)).map(|other| self.ready_in(other, app)).sum();
        self.check(Rule::LastWorkingCopyStays, left > 0 || app == App::Job, what);
        let spec = &self.hub.bindings[&app].spec;
        let wanted = if app == App::Autoscaled { i32::MAX } else { spec.clusters.iter().map(|it| it.replicas).sum() };
        let owed =
            self.witness.ready.get(&app).filter(|_| spec.task_of(cluster).is_some_and(|it| it.reason != SCALED_DOWN));
        let holds = app == App::Job || owed.is_none_or(|owed| left >= wanted.min(*owed));
        self.check(Rule::ReadyReplicasHold, holds, || format!("{}, which leaves {left} ready", what()));
    }

    fn note_ready(&mut self, app: App, clusters: &[TargetCluster]) {
        let counted = |it: &TargetCluster| {
            self.ready_in(&it.name, app).min(if app == App::Autoscaled { i32::MAX } else { it.replicas })
        };
        let is_known = |it: &&TargetCluster| self.has_work(&it.name, app) && !self.members[&*it.name].is_down;
        self.witness.ready.insert(app, clusters.iter().filter(is_known).map(counted).sum());
    }

    fn has_work(&self, cluster: &str, app: App) -> bool {
        self.hub.world.work(cluster, &app.work_name()).is_some_and(|work| work.metadata.deletion_timestamp.is_none())
    }

    fn ready_in(&self, cluster: &str, app: App) -> i32 {
        self.members[cluster].copies.get(&app).map_or(0, |copy| copy.ready)
    }
}
