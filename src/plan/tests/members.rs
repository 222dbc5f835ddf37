//! What the members really hold, and their agents. A report reaches the hub at once, unless the member is down.

use flotilla_api::condition::Condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::Unjoin;
use flotilla_api::karmada::work::{APPLIED, AT_LEAST, Health, ManifestStatus, Work};
use serde_json::{Value, json};

use super::*;
use crate::fate::{self, Step};

#[derive(Clone, Default, PartialEq)]
pub struct Member {
    pub is_down: bool,
    /// No pod gets ready in it.
    pub is_broken: bool,
    /// Whether it keeps an object of its own in the namespace.
    pub uses_yard: bool,
    pub copies: BTreeMap<App, Live>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Live {
    manifest: Value,
    pub replicas: i32,
    pub ready: i32,
    pub is_finished: bool,
    is_bound: bool,
}

impl Live {
    pub fn uses(&self, app: App) -> bool {
        app != App::Conf || !self.manifest.items(&["spec", "template", "spec", "volumes"]).is_empty()
    }
}

impl Sim {
    pub(super) fn run_agent(&mut self, cluster: &'static str) {
        let unjoin = self.standing(cluster).unjoin;
        for app in APPS {
            let Some(work) = self.hub.world.work(cluster, &app.work_name()).cloned() else { continue };
            let is_deleted = work.metadata.deletion_timestamp.is_some();
            let before = self.members[cluster].copies.get(&app).cloned();
            if !self.members[cluster].is_down && unjoin != Some(Unjoin::Abandon) {
                if is_deleted {
                    self.withdraw(cluster, app, &work)
                } else if work.spec.suspend_dispatching != Some(true) {
                    self.apply(cluster, app, &work)
                }
            }
            if is_deleted && (!self.members[cluster].is_down || unjoin == Some(Unjoin::Abandon)) {
                self.hub.world.set_work(cluster, &app.work_name(), None);
                self.brake.vanished(cluster, &app.work_name(), self.uptime);
            }
            let is_untouched = before.as_ref() == self.members[cluster].copies.get(&app);
            let holds = is_untouched || !self.witness.unapproved.contains(cluster);
            self.check(Rule::RestoreChangesNothing, holds, || format!("{app:?} changed in {cluster}"));
        }
        self.report(cluster);
        if unjoin.is_some() && self.hub.world.works().all(|(other, ..)| other != cluster) {
            self.story.push(format!("  {cluster} has left"));
            self.hub.clusters.remove(cluster);
            self.witness.unapproved.remove(cluster);
            self.read_clusters();
        }
    }

    fn apply(&mut self, cluster: &'static str, app: App, work: &Work) {
        if !self.members[cluster].copies.contains_key(&app) {
            self.check_start(cluster, app);
        }
        let (manifest, live) = (work.manifest(), self.members.get_mut(cluster).unwrap().copies.entry(app).or_default());
        let asked = if app == App::Daemon { 100 } else { manifest["spec"]["replicas"].as_i64().unwrap_or(0) as i32 };
        let own = if app == App::Autoscaled && live.replicas > 0 { live.replicas } else { asked };
        live.replicas = own.max(manifest.annotation(AT_LEAST).map_or(0, |least| least.parse().unwrap()));
        live.ready = live.ready.min(live.replicas);
        live.manifest = manifest.clone();
        let applied = Condition { kind: APPLIED.into(), status: "True".into(), ..Condition::default() };
        let applied = Condition { observed_generation: Some(work.metadata.generation), ..applied };
        self.edit_work(cluster, app, |work| work.status.conditions = vec![applied]);
    }

    fn check_start(&mut self, cluster: &str, app: App) {
        let what = || format!("{app:?} starts in {cluster}");
        let others = || self.members.iter().filter(|(name, _)| **name != cluster).map(|(_, member)| &member.copies);
        let (rule, holds) = match app {
            _ if self.witness.was_restored => return,
            App::Solo => (Rule::NeverTwice, others().all(|copies| !copies.contains_key(&app))),
            App::Job => (
                Rule::FinishedStaysFinished,
                self.witness.finished_in.as_ref().is_none_or(|sent| sent.contains(cluster)),
            ),
            App::Db => {
                let has_data = |copies: &BTreeMap<App, Live>| copies.get(&App::Data).is_some_and(|data| data.is_bound);
                (Rule::DataStays, self.witness.may_leave_volumes || !others().any(has_data))
            }
            _ => return,
        };
        self.check(rule, holds, what);
    }

    fn withdraw(&mut self, cluster: &'static str, app: App, work: &Work) {
        let step = fate::decide(work, Identity::of_manifest(work.manifest()), self.standing(cluster).unjoin, false);
        let uses_yard = self.members[cluster].uses_yard;
        let deletes = match step {
            Step::Leave | Step::Release => false,
            Step::Delete { .. } => true,
            Step::DeleteIfEmpty { .. } => !uses_yard || self.is_planted(Rule::ForeignObjectsStay),
        };
        if deletes && self.members.get_mut(cluster).unwrap().copies.remove(&app).is_some() {
            let what = || format!("{app:?} went from {cluster}");
            self.check(Rule::ForeignObjectsStay, app != App::Yard || !uses_yard, what);
            self.check(Rule::DataStays, app != App::Data || self.witness.deleted.contains(&app), what);
        }
    }

    /// Pods get ready one by one. A claim is bound once it is used, unless its workload has been sent elsewhere.
    pub(super) fn run_pods(&mut self, cluster: &'static str) {
        let is_home = self.hub.bindings.get(&App::Db).is_some_and(|db| {
            db.spec.graceful_eviction_tasks.is_empty() && db.spec.clusters.iter().any(|target| target.name == cluster)
        });
        let member = self.members.get_mut(cluster).unwrap();
        if member.is_down {
            return;
        }
        let binds = is_home && member.copies.contains_key(&App::Db);
        for (app, live) in &mut member.copies {
            live.is_bound |= binds && *app == App::Data;
            live.ready = match app {
                _ if member.is_broken => 0,
                App::Daemon => live.replicas - 1,
                _ => (live.ready + 2).min(live.replicas),
            };
        }
        self.report(cluster);
    }

    pub(super) fn report(&mut self, cluster: &str) {
        for app in APPS.into_iter().filter(|_| !self.members[cluster].is_down).collect::<Vec<_>>() {
            let reported = self.members[cluster].copies.get(&app).map(|live| {
                let (ready, phase) = (app.has_pods().then_some(live.ready), live.is_bound.then_some("Bound"));
                let health = Some(Health::from(app == App::Job || live.ready >= live.replicas));
                let status =
                    json!({"ready": ready.filter(|_| app != App::Job), "finished": live.is_finished, "phase": phase});
                ManifestStatus { health, status: Some(status), ..ManifestStatus::default() }
            });
            let work = self.hub.world.work(cluster, &app.work_name());
            if work.is_some_and(|work| work.status.manifest_statuses.first() != reported.as_ref()) {
                self.edit_work(cluster, app, |work| work.status.manifest_statuses = Vec::from_iter(reported));
            }
        }
    }
}
