//! Binding → one Work for each of its clusters.
//!
//! A Work is deleted only on a recorded decision: its binding is being deleted, or no longer lists its cluster, even
//! in an eviction task. A template that is missing, or a binding that cannot be read, changes nothing.

mod autoscalers;
mod ending;
mod holds;
mod manifest;
mod order;
mod place;
mod rollout;

use std::sync::Arc;

use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;

use self::autoscalers::Autoscalers;
use self::holds::Holds;
use self::order::Order;
use self::rollout::revisions::{self, Revisions};
use super::binder::index::Reach;
use super::binder::plan;
use super::links::{self, BINDING_FINALIZER, Identity, ORPHANED, TEMPLATE_DIGEST};
use super::{Context, WORKERS, overrides, works};
use crate::api::condition::{self, Condition};
use crate::api::digest;
use crate::api::error::ApiError;
use crate::api::karmada::binding::{ResourceBinding, ResourceBindingSpec, SCHEDULED};
use crate::api::karmada::rollout::RolloutStatus;
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::{WORKS, execution_namespace};
use crate::queue::Queue;
use crate::store::Change;

struct Renderer {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    order: Order,
    holds: Holds,
    /// What the rollouts that are under way have read, statuses included.
    watches: Holds,
    autoscalers: Autoscalers,
}

pub async fn run(context: Arc<Context>) {
    let renderer = Arc::new(Renderer {
        context,
        queue: Queue::new("renderer"),
        order: Order::default(),
        holds: Holds::default(),
        watches: Holds::default(),
        autoscalers: Autoscalers::default(),
    });
    let observing = renderer.clone();
    let _observer = renderer.context.registry.cache().observe(move |change| observing.notice(change));
    let reinterpreted = renderer.context.interpreter.on_change(|kind| renderer.revisit(&Reach::whole(kind, "")));
    tokio::join!(reinterpreted, renderer.queue.run(WORKERS, |key| renderer.reconcile(key)));
}

impl Renderer {
    fn notice(&self, change: &Change) {
        self.notice_influences(change);
        self.notice_watched(change);
        if links::is_binding(change.key()) {
            // The scheduler has spoken, or someone has steered the rollout.
            let status_matters = || {
                let [old, new] = [&change.old, &change.new].map(|one| one.as_ref()?.status().ok().map(Gist::parts));
                old != new
            };
            if !change.is_only_status() || status_matters() {
                self.queue.add(change.key().clone());
            }
        } else if change.key().collection == WORKS {
            self.order.notice(change).into_iter().for_each(|binding| self.queue.add(binding));
            let revised = change.new.as_deref().or(change.old.as_deref()).and_then(revisions::owner);
            revised.into_iter().for_each(|binding| self.queue.add(binding));
            // Someone may have edited or deleted it.
            let disturbed =
                |old: &&Object| change.new.as_ref().is_none_or(|new| new.meta.generation != old.meta.generation);
            change
                .old
                .as_deref()
                .filter(disturbed)
                .and_then(links::binding_of)
                .into_iter()
                .for_each(|binding| self.queue.add(binding));
        }
    }

    /// Wakes the bindings whose manifests a change bears on from outside: by way of an override or an autoscaler.
    fn notice_influences(&self, change: &Change) {
        let Context { registry, works, .. } = &*self.context;
        let (key, wake_binding) = (change.key(), |work: &Arc<Object>| {
            links::binding_of(work).into_iter().for_each(|binding| self.queue.add(binding))
        });
        overrides::reach_of(change).iter().for_each(|reach| self.revisit(reach));
        if overrides::cluster_looks_different(change) {
            registry.cache().snapshot(&WORKS).range(Some(&execution_namespace(&key.name)), None).for_each(wake_binding);
        }
        self.autoscalers.notice(change).iter().for_each(|name| works.named(name).values().for_each(wake_binding));
        if !change.is_only_status() {
            self.holds.released_by(key).into_iter().for_each(|binding| self.queue.add(binding));
        }
    }

    fn revisit(&self, reach: &Reach) {
        reach.bindings(&self.context.registry).into_iter().for_each(|binding| self.queue.add(binding));
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Context { registry, works, .. } = &*self.context;
        let Some(object) = registry.cache().get(&key) else {
            return Revisions::of(registry, &key).keep_only(&[]).await;
        };
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        binding.spec.resource.namespace = key.namespace.to_string();
        let existing = works.of(&key, Identity::of(&binding.spec.resource));
        if object.is_deleting() {
            return ending::finish(registry, (&object, &binding), &existing).await;
        }
        let (spec, meta) = (&binding.spec, &binding.metadata);
        let was_only_a_dependency =
            spec.placement.is_none() && spec.required_by.is_empty() && meta.annotations.contains_key(TEMPLATE_DIGEST);
        if was_only_a_dependency && existing.is_empty() {
            return registry.remove(&object).await;
        }
        if !object.has_finalizer(BINDING_FINALIZER) {
            return registry.set_finalizer(&object, BINDING_FINALIZER, true).await.map(drop);
        }
        if !is_scheduled(&binding) || meta.labels.contains_key(ORPHANED) && spec.required_by.is_empty() {
            return Ok(());
        }
        let Some((template, content)) = self.content(&binding).await? else { return Ok(()) };
        let wanted = spec.targets();
        let goes_first = |cluster: &str| {
            let is_direct =
                spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == cluster && task.is_direct());
            is_direct && !wanted.contains(cluster)
        };
        let only_try = existing.keys().any(|cluster| goes_first(cluster));
        // Old Works go only once the new ones are written, or can be, or a failure here would leave the workload nowhere.
        let placed = self.place_all((&object, &binding), &template, content, only_try).await?;
        if !placed || only_try && wanted.iter().all(|cluster| spec.is_suspended(cluster)) {
            let fresh = works.of(&key, Identity::of(&spec.resource));
            return all(fresh.iter().map(|(cluster, work)| self.keep_terms(spec, cluster, work))).await;
        }
        let (lingering, unwanted): (Vec<_>, Vec<_>) = existing
            .iter()
            .filter(|(cluster, _)| !wanted.contains(cluster.as_str()))
            .partition(|(cluster, _)| spec.lingering().any(|task| task.from_cluster == **cluster));
        for (cluster, work) in lingering {
            self.keep_terms(spec, cluster, work).await?;
        }
        let (mut removals, preserved) = (Vec::new(), spec.preserve_resources_on_deletion == Some(true));
        for (cluster, work) in unwanted {
            if self.order.may_leave(work, &key) {
                removals.push(works::withdraw(registry, work, preserved, goes_first(cluster)));
            }
        }
        all(removals.into_iter()).await
    }

    /// For a Work whose manifest stays as it is.
    async fn keep_terms(&self, spec: &ResourceBindingSpec, cluster: &str, work: &Arc<Object>) -> Result<(), ApiError> {
        let (suspended, preserved) = (spec.is_suspended(cluster), spec.preserve_resources_on_deletion == Some(true));
        let terms = |work: &mut Value| {
            works::set_terms(work, suspended, preserved);
            works::set_drift_policy(work, spec.drift_policy);
        };
        self.context.registry.edit(work, terms).await.map(drop)
    }

    /// The binding's template, and what travels of it. `None` if it is gone, or has changed since the binder saw it.
    async fn content(&self, binding: &ResourceBinding) -> Result<Option<(Arc<Object>, Value)>, ApiError> {
        let Context { registry, config, interpreter, .. } = &*self.context;
        let (reference, catalog) = (&binding.spec.resource, registry.catalog());
        let object = Identity::of(reference).key(&catalog).and_then(|key| registry.cache().get(&key));
        let object =
            object.filter(|object| config.scope.admits(object) && ["", &object.meta.uid].contains(&&*reference.uid));
        let Some((resource, object)) =
            object.and_then(|object| Some((catalog.stored(&object.key.collection)?, object)))
        else {
            return Ok(None);
        };
        let mut content = plan::content(registry.view(resource, &object).await?);
        if binding.metadata.annotations.get(TEMPLATE_DIGEST).is_some_and(|bound| *bound != digest::of(&content)) {
            return Ok(None);
        }
        interpreter.strip(&mut content);
        Ok(Some((object, content)))
    }
}

/// What rendering reads of a binding's status.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Gist {
    scheduler_observed_generation: i64,
    conditions: Vec<Condition>,
    rollout: Option<RolloutStatus>,
}

impl Gist {
    fn parts(self) -> impl PartialEq {
        let is_placed = condition::find(&self.conditions, SCHEDULED).map(Condition::holds);
        (self.scheduler_observed_generation, is_placed, self.rollout)
    }
}

/// Whether `spec.clusters` is the scheduler's answer to the current spec, or the best that it will be. Rendering any
/// sooner would send a new template with the old shares.
fn is_scheduled(binding: &ResourceBinding) -> bool {
    let (spec, status) = (&binding.spec, &binding.status);
    spec.placement.is_none()
        || binding.metadata.labels.contains_key(ORPHANED)
        || status.scheduler_observed_generation >= binding.metadata.generation
        || condition::find(&status.conditions, SCHEDULED).is_some_and(|scheduled| !scheduled.holds())
        || spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true))
        || !["", "default-scheduler"].contains(&spec.scheduler_name.as_str())
}

/// Runs every write, also after one has failed, so that one cluster's trouble is not another's.
async fn all(writes: impl Iterator<Item = impl Future<Output = Result<(), ApiError>>>) -> Result<(), ApiError> {
    join_all(writes).await.into_iter().collect()
}
