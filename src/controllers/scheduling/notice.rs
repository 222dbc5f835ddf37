//! Which bindings a change wakes, and the fleet that they are then placed in.

use std::sync::Arc;
use std::time::Duration;

use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{PREEMPTIBLE, ResourceBinding, binding_key};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{BINDINGS, CLUSTERS, FEDERATED_QUOTAS, NAMESPACES, TENANTS, WORKS};
use flotilla_scheduler::Member;
use flotilla_store::Change;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::ranks::Tick;
use super::{Scheduling, State};
use crate::links;

/// The keys of `Scheduling::news`.
const FILTERS: &str = "changed clusters";
const ROOM: &str = "reports of room";
/// A large fleet reports its room many times a second, and each binding that waits for some would be tried as often.
const ROOM_PAUSE: Duration = Duration::from_secs(1);

/// The clusters that have changed since the bindings were last told.
#[derive(Default)]
pub(super) struct News {
    /// Each as it was and as it is.
    in_filters: Vec<Arc<Member>>,
    in_room: Vec<Arc<Member>>,
}

/// Most bindings have none of these, and are read no further.
#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Terms {
    schedule_priority: Option<IgnoredAny>,
    workload_affinity_groups: Option<IgnoredAny>,
}

impl Scheduling {
    pub(super) fn notice(&self, change: &Change) {
        let key = change.key();
        if [TENANTS, NAMESPACES].contains(&key.collection) {
            Arc::make_mut(&mut self.state.lock().fleet).tenancy = self.context.tenants.now();
            self.context.retenanted(change).into_iter().for_each(|binding| self.bindings.add(binding));
        } else if key.collection == FEDERATED_QUOTAS && !change.is_only_status() {
            let all = self.context.registry.cache().snapshot(&BINDINGS);
            all.range(Some(&key.namespace), None).for_each(|binding| self.bindings.add(binding.key.clone()));
        } else if key.collection == CLUSTERS {
            self.notice_cluster(key, change.new.is_some());
        } else if key.collection == WORKS {
            let state = self.state.lock();
            let work = change.new.as_ref().or(change.old.as_ref()).filter(|_| !state.watching.is_empty());
            let binding = work.and_then(|work| links::binding_of(work)).filter(|key| state.watching.contains(key));
            binding.into_iter().for_each(|key| self.bindings.add(key));
        } else if links::is_binding(key) {
            self.notice_terms(change);
            self.notice_binding(change);
            self.context
                .quotas
                .take_relieved(&key.namespace)
                .into_iter()
                .for_each(|binding| self.bindings.add(binding));
        }
    }

    /// What the turns of other bindings must know of this one: its groups and its priority.
    fn notice_terms(&self, change: &Change) {
        let (key, state) = (change.key(), &mut *self.state.lock());
        let was_grouped = state.fleet.groups.contains(&key.namespace, &key.name);
        if change.is_only_status() && !was_grouped {
            return;
        }
        let new = change.new.as_ref().filter(|new| !new.is_deleting());
        let has_terms = |new: &&Arc<Object>| new.spec::<Terms>().is_ok_and(|terms| terms != Terms::default());
        let binding: Option<ResourceBinding> = new.filter(has_terms).and_then(|new| new.parse().ok());
        if was_grouped || binding.as_ref().is_some_and(|it| it.spec.workload_affinity_groups.is_some()) {
            let others = Arc::make_mut(&mut state.fleet).groups.note(&key.namespace, &key.name, binding.as_ref());
            others.iter().for_each(|name| self.bindings.add(binding_key(&key.namespace, name)));
        }
        match binding.as_ref().filter(|it| it.metadata.annotations.contains_key(PREEMPTIBLE)) {
            Some(binding) => state.preemptible.insert(key.clone(), binding.spec.priority()),
            None => state.preemptible.remove(key),
        };
        let is_unplaced = |it: &ResourceBinding| it.status.scheduler_observed_generation < it.metadata.generation;
        let is_new = change.old.as_ref().zip(new).is_none_or(|(old, new)| old.meta.generation != new.meta.generation);
        if let Some(binding) = binding.filter(|it| is_new && it.spec.priority() > 0 && is_unplaced(it)) {
            state.ranks.want(key, binding.spec.priority(), Tick::default());
        }
    }

    fn notice_binding(&self, change: &Change) {
        let (key, versions) = (change.key(), change.old.as_ref().zip(change.new.as_ref()));
        if !versions
            .is_some_and(|(old, new)| old.meta.generation == new.meta.generation && old.meta.uid == new.meta.uid)
        {
            return self.bindings.add(key.clone());
        }
        let state = self.state.lock();
        if state.assumed.contains(key) {
            self.reports.add(key.clone());
        }
        if state.movable.contains(key) {
            self.suspects.add_after(key.clone(), self.context.config.scheduling.descheduling_interval);
        }
    }

    fn notice_cluster(&self, key: &ObjectKey, exists: bool) {
        let new = self.context.clusters.get(key).map(|cluster| Arc::new(Member::new((*cluster).clone())));
        let State { fleet, news, suspicion, .. } = &mut *self.state.lock();
        let old = match &new {
            Some(member) => Arc::make_mut(fleet).set(member.clone()),
            None if exists => return,
            None => Arc::make_mut(fleet).remove(&key.name),
        };
        if new.as_ref().zip(old.as_ref()).is_some_and(|(new, old)| new.is_filtered_like(old)) {
            news.in_room.extend(new);
            self.news.add(ROOM);
        } else {
            *suspicion = suspicion.after(fleet, &self.context.config.moves, jiff::Timestamp::now());
            news.in_filters.extend(old.into_iter().chain(new));
            self.news.add(FILTERS);
        }
    }

    pub(super) async fn spread_news(&self, subject: &str) -> Result<(), ApiError> {
        let woken: Vec<ObjectKey> = {
            let State { news, audience, waiting_for_room, .. } = &mut *self.state.lock();
            if subject == ROOM {
                let changed = std::mem::take(&mut news.in_room);
                waiting_for_room.iter().filter(|key| audience.may_use(key, &changed)).cloned().collect()
            } else {
                audience.of(&std::mem::take(&mut news.in_filters)).cloned().collect()
            }
        };
        let must_pause = subject == ROOM && !woken.is_empty();
        woken.into_iter().for_each(|key| self.bindings.add(key));
        if must_pause {
            tokio::time::sleep(ROOM_PAUSE).await;
        }
        Ok(())
    }
}
