//! What happens from outside: a user's edits, faults in members, restarts, restores, and the passing of time.

use std::sync::Arc;

use flotilla_api::karmada::binding::{ORPHANED, binding_key};
use flotilla_api::karmada::removal::{APPROVED, LEAVE_VOLUMES, RESTORED};
use flotilla_api::karmada::taint::{DRAIN, NO_EXECUTE, Taint};
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::time;
use flotilla_api::well_known::{self, CONFIG_MAPS, NAMESPACES, ON_UNJOIN, WORKS};
use serde_json::{Value, from_value, json};

use super::hub::LIMITS;
use super::*;
use crate::moves::{MEMO, Suspicion};
use crate::restore::{self, Treatment};

impl Sim {
    pub(super) fn act(&mut self) {
        let (app, cluster) = (*APPS.choose(&mut self.random).unwrap(), self.any_cluster());
        let (roll, coin) = (self.random.random_range(0..100), self.random.random_bool(0.5));
        let did = match roll {
            0..26 => self.place(app, coin),
            26..32 => self.edit_cluster(cluster, "relabel", |it| {
                it.metadata.labels.insert("env".into(), if coin { "prod" } else { "prd" }.into());
            }),
            32..42 => self.taint(cluster, coin),
            42..48 => self.edit_cluster(cluster, "uncordon", |it| it.spec.taints.clear()),
            48..53 => self.fault(cluster, "toggle down", |member| member.is_down ^= true),
            53..60 => self.fault(cluster, "toggle broken", |member| member.is_broken ^= true),
            60..64 => self.fault(cluster, "autoscale", |member| {
                member.copies.entry(App::Autoscaled).and_modify(|live| live.replicas += 5);
            }),
            64..66 => self.fault(cluster, "use the yard", |member| member.uses_yard = true),
            66..69 => self.finish_job(cluster),
            69..74 => self.unjoin_or_join(cluster, coin),
            74..77 => self.retire(app),
            77..79 => self.delete(app),
            79..81 => {
                self.hub.is_rolling_out = true;
                format!("roll out, and {}", self.delete(App::Conf))
            }
            81..86 => self.restart(),
            86..88 => self.back_up_or_restore(),
            88..91 => self.approve(),
            _ => {
                let seconds = *[2, 60, 200, 1000].choose(&mut self.random).unwrap();
                self.wait(seconds)
            }
        };
        self.story.push(did);
    }

    pub(super) fn mend_everything(&mut self) {
        for cluster in CLUSTERS {
            self.fault(cluster, "", |member| (member.is_down, member.is_broken) = (false, false));
        }
        self.approve();
        self.settle();
        self.wait(1000);
        self.story.push("mend everything".into());
    }

    fn place(&mut self, app: App, divides: bool) -> String {
        let names = Vec::from_iter(["a", "b", "c", "misspelt"].into_iter().filter(|_| self.random.random_bool(0.4)));
        let affinity = match &names[..] {
            [] => json!({"labelSelector": {"matchLabels": {"env": "prod"}}}),
            names => json!({"clusterNames": names}),
        };
        if let Some(binding) =
            self.hub.bindings.get_mut(&app).filter(|it| it.spec.placement.is_some() && !it.is_orphan())
        {
            binding.spec.placement = from_value(app.placement(affinity, divides)).unwrap();
            binding.metadata.generation += 1;
        }
        format!("place {app:?} on {names:?}, divided: {divides}")
    }

    fn edit_cluster(&mut self, cluster: &str, what: &str, change: impl FnOnce(&mut Cluster)) -> String {
        self.hub.clusters.get_mut(cluster).into_iter().zip([change]).for_each(|(cluster, change)| change(cluster));
        self.read_clusters();
        format!("{what} {cluster}")
    }

    fn taint(&mut self, cluster: &str, drains: bool) -> String {
        let leaves_volumes = drains && self.random.random_bool(0.2);
        self.witness.may_leave_volumes |= leaves_volumes;
        let (key, time_added) = (if drains { DRAIN } else { "broken" }, Some(time::format(self.hub.world.clock.now)));
        self.edit_cluster(cluster, &format!("taint with {key}"), |cluster| {
            cluster.spec.taints =
                vec![Taint { key: key.into(), effect: NO_EXECUTE.into(), value: String::new(), time_added }];
            cluster.metadata.annotations.insert(LEAVE_VOLUMES.into(), leaves_volumes.to_string());
        })
    }

    fn fault(&mut self, cluster: &'static str, what: &str, change: impl FnOnce(&mut Member)) -> String {
        change(self.members.get_mut(cluster).unwrap());
        self.witness.ready.clear();
        self.read_clusters();
        self.run_pods(cluster);
        format!("{what} in {cluster}")
    }

    fn finish_job(&mut self, cluster: &'static str) -> String {
        let sent = self
            .hub
            .bindings
            .get(&App::Job)
            .map(|job| BTreeSet::from_iter(job.spec.targets().into_iter().map(String::from)));
        let member = self.members.get_mut(cluster).unwrap();
        if let Some((live, sent)) =
            member.copies.get_mut(&App::Job).zip(sent.filter(|it| it.contains(cluster) && !member.is_down))
        {
            live.is_finished = true;
            self.witness.finished_in.get_or_insert(sent);
            self.report(cluster);
        }
        format!("finish the job in {cluster}")
    }

    fn unjoin_or_join(&mut self, cluster: &'static str, keeps: bool) -> String {
        if !self.hub.clusters.contains_key(cluster) {
            // What it was left with has been cleared away by hand, unless the hub still waits to hear of that.
            self.members
                .get_mut(cluster)
                .unwrap()
                .copies
                .retain(|app, _| [App::Solo, App::Db, App::Data].contains(app));
            self.join(cluster);
            return format!("join {cluster}");
        }
        let now = time::format(self.hub.world.clock.now);
        self.edit_cluster(cluster, &format!("unjoin (keeping: {keeps})"), |Cluster { metadata, .. }| {
            metadata.deletion_timestamp = Some(now);
            metadata.annotations.remove(ON_UNJOIN);
            metadata.annotations.extend(keeps.then(|| (ON_UNJOIN.into(), "keep-workloads".into())));
        })
    }

    /// Deletes a policy, and then its orphaned binding.
    fn retire(&mut self, app: App) -> String {
        let clears_up = self.random.random_bool(0.7);
        if let Some(binding) = self.hub.bindings.get_mut(&app).filter(|binding| binding.spec.placement.is_some()) {
            binding.metadata.labels.insert(ORPHANED.into(), "true".into());
            binding.metadata.deletion_timestamp =
                binding.metadata.deletion_timestamp.take().or(clears_up.then(time::now));
        }
        format!("retire the policy of {app:?}, and its binding: {clears_up}")
    }

    fn delete(&mut self, app: App) -> String {
        self.hub.templates.remove(&app);
        self.witness.deleted.insert(app);
        self.witness.may_leave_volumes |= app == App::Data;
        self.hub.bindings.entry(app).and_modify(|binding| binding.metadata.deletion_timestamp = Some(time::now()));
        format!("delete {app:?}")
    }

    fn wait(&mut self, seconds: u64) -> String {
        self.hub.world.clock.now += Duration::from_secs(seconds);
        self.uptime += Duration::from_secs(seconds);
        let sizes = self.hub.world.sizes();
        self.brake.tick(|cluster| sizes.get(cluster).copied().unwrap_or_default(), self.uptime);
        format!("wait {seconds} s")
    }

    fn restart(&mut self) -> String {
        let seconds = *[1, 200].choose(&mut self.random).unwrap();
        self.wait(seconds);
        let world = &mut self.hub.world;
        (world.clock.leading_since, world.suspicion) = (world.clock.now, Suspicion::None);
        (self.brake, self.uptime) = (Brake::new(LIMITS), Duration::ZERO);
        if self.is_planted(Rule::TimersSurvive) {
            self.hub.bindings.values_mut().for_each(|binding| drop(binding.metadata.annotations.remove(MEMO)));
        }
        self.read_clusters();
        format!("restart after {seconds} s")
    }

    fn approve(&mut self) -> String {
        let now = time::format(self.hub.world.clock.now);
        for cluster in CLUSTERS {
            self.edit_cluster(cluster, "", |Cluster { metadata, .. }| {
                metadata.annotations.remove(RESTORED);
                metadata.annotations.insert(APPROVED.into(), now.clone());
            });
            APPS.into_iter().for_each(|app| self.edit_work(cluster, app, |work| work.spec.suspend_dispatching = None));
        }
        self.witness.unapproved.clear();
        "approve".into()
    }

    fn back_up_or_restore(&mut self) -> String {
        let Some(backup) = self.backup.take() else {
            self.backup = Some(self.hub.clone());
            return "back up".into();
        };
        let clock = self.hub.world.clock;
        self.hub = if self.is_planted(Rule::RestoreChangesNothing) { backup } else { restored(backup) };
        self.hub.world.clock = clock;
        let (unapproved, removals) =
            (self.hub.clusters.keys().cloned().collect(), std::mem::take(&mut self.witness.removals));
        self.witness = Witness { was_restored: true, unapproved, removals, ..Witness::default() };
        self.restart();
        CLUSTERS.into_iter().for_each(|cluster| self.report(cluster));
        "restore".into()
    }
}

/// Takes a backup through [`restore::treat`], as the objects that a store would hold.
fn restored(mut hub: Hub) -> Hub {
    let mut all: Vec<(ObjectKey, Value)> = vec![(NAMESPACES.key("", "shop"), json!({"metadata": {}}))];
    all.extend(
        hub.templates
            .iter()
            .map(|app| (CONFIG_MAPS.key("shop", &app.name()), json!({"metadata": {"uid": app.name()}}))),
    );
    all.extend(hub.clusters.iter().map(|(name, cluster)| (well_known::CLUSTERS.key("", name), json!(cluster))));
    all.extend(hub.bindings.values().map(|it| (binding_key(&it.metadata.namespace, &it.metadata.name), json!(it))));
    all.extend(hub.world.works().map(|(cluster, name, work)| (WORKS.key(cluster, name), json!(work))));
    let object = |(key, value): (ObjectKey, Value)| {
        Arc::new(Object::new(key, Revision(1), value.to_string().as_bytes()).unwrap())
    };
    let objects = Vec::from_iter(all.into_iter().map(object));
    for (object, treatment) in objects.iter().zip(restore::treat(&objects, "1970-01-01T00:00:00Z")) {
        let ObjectKey { collection, namespace, name } = &object.key;
        match treatment {
            Treatment::Keep => {}
            Treatment::Drop => hub.world.set_work(namespace, name, None),
            Treatment::Replace(new) if *collection == WORKS => {
                hub.world.set_work(namespace, name, from_value(new).ok())
            }
            Treatment::Replace(new) if *collection == well_known::CLUSTERS => {
                hub.clusters.insert(name.to_string(), from_value(new).unwrap());
            }
            Treatment::Replace(new) => {
                hub.bindings
                    .insert(APPS.into_iter().find(|app| app.name() == **name).unwrap(), from_value(new).unwrap());
            }
        }
    }
    hub
}
