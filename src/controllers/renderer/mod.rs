//! Binding → one Work for each of its clusters.
//!
//! A Work is deleted only on a recorded decision: its binding is being deleted, or no longer lists its cluster, even
//! in an eviction task. A template that is missing, or a binding that cannot be read, changes nothing.

mod autoscalers;
mod holds;
mod manifest;
mod order;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use self::autoscalers::Autoscalers;
use self::holds::Holds;
use self::order::Order;
use super::binder::index::Reach;
use super::binder::{claim, plan};
use super::dependencies::{self, DEPENDENCIES};
use super::links::{self, BINDING_FINALIZER, Identity, ORPHANED, TEMPLATE_DIGEST};
use super::overrides::{self, Near};
use super::{Context, WORKERS, works};
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::binding::{ResourceBinding, ResourceBindingSpec, SCHEDULED};
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::{CLUSTER_POLICIES, CLUSTERS, POLICIES, WORKS, execution_namespace};
use crate::api::{condition, digest};
use crate::interpreter::{self, AUTOSCALED};
use crate::queue::Queue;
use crate::store::Change;

const RETRY_INTERPRETER: Duration = Duration::from_secs(10);

struct Renderer {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    order: Order,
    holds: Holds,
    autoscalers: Autoscalers,
}

pub async fn run(context: Arc<Context>) {
    let renderer = Arc::new(Renderer {
        context,
        queue: Queue::new("renderer"),
        order: Order::default(),
        holds: Holds::default(),
        autoscalers: Autoscalers::default(),
    });
    let observing = renderer.clone();
    let _observer = renderer.context.registry.cache().observe(move |change| observing.notice(change));
    let reinterpreted = renderer.context.interpreter.on_change(|kind| renderer.revisit(&Reach::whole(kind, "")));
    tokio::join!(reinterpreted, renderer.queue.run(WORKERS, |key| renderer.reconcile(key)));
}

/// Where a binding's template must be: where it was scheduled, and wherever a workload needs it.
pub fn targets(spec: &ResourceBindingSpec) -> BTreeSet<&str> {
    let required = spec.required_by.iter().flat_map(|dependent| &dependent.clusters);
    spec.clusters.iter().chain(required).map(|target| target.name.as_str()).collect()
}

impl Renderer {
    fn notice(&self, change: &Change) {
        self.notice_influences(change);
        if links::is_binding(change.key()) && change.new.is_some() {
            let scheduler_spoke = || {
                let [old, new] = [&change.old, &change.new]
                    .map(|one| one.as_ref().and_then(|one| one.parse().ok()).as_ref().map(is_scheduled));
                old != new
            };
            if !change.is_only_status() || scheduler_spoke() {
                self.queue.add(change.key().clone());
            }
        } else if change.key().collection == WORKS {
            self.order.notice(change).into_iter().for_each(|binding| self.queue.add(binding));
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
        let Some(object) = registry.cache().get(&key) else { return Ok(()) };
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        binding.spec.resource.namespace = key.namespace.to_string();
        let existing = works.of(&key, Identity::of(&binding.spec.resource));
        let preserved = binding.spec.preserve_resources_on_deletion == Some(true);
        if object.is_deleting() {
            // Without waiting for the members, so that one that is away holds up nobody.
            let living = existing.values().filter(|work| !work.is_deleting());
            all(living.map(|work| works::withdraw(registry, work, preserved, false))).await?;
            return registry.set_finalizer(&object, BINDING_FINALIZER, false).await.map(drop);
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
        let wanted = targets(spec);
        let goes_first = |cluster: &str| {
            let is_direct =
                spec.graceful_eviction_tasks.iter().any(|task| task.from_cluster == cluster && task.is_direct());
            is_direct && !wanted.contains(cluster)
        };
        let only_try = existing.keys().any(|cluster| goes_first(cluster));
        // Old Works go only once the new ones are written, or can be, or a failure here would leave the workload nowhere.
        let placed = self.place_all((&object, &binding), &template, &content, only_try).await?;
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
        let mut removals = Vec::new();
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
        self.context.registry.edit(work, |work| works::set_terms(work, suspended, preserved)).await.map(drop)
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
        let mut content = plan::content(registry.value_in(resource, &object).await?);
        if binding.metadata.annotations.get(TEMPLATE_DIGEST).is_some_and(|bound| *bound != digest::of(&content)) {
            return Ok(None);
        }
        interpreter.strip(&mut content);
        Ok(Some((object, content)))
    }

    /// Returns false if a Work is held at its last good state. Whatever ends that brings us back. With `only_try`, it
    /// finds out as much, and writes no Work.
    async fn place_all(
        &self,
        (object, binding): (&Arc<Object>, &ResourceBinding),
        template: &Object,
        content: &Value,
        only_try: bool,
    ) -> Result<bool, ApiError> {
        let Context { registry, overrides, .. } = &*self.context;
        let (key, near) = (&object.key, overrides.near(content.text(&["kind"]), &template.key));
        if let Some(pause) = near.pause() {
            self.queue.add_after(key.clone(), pause);
            return Ok(false);
        }
        let marks = json!({"metadata": {"annotations": binding.metadata.annotations}});
        let missing = match claim::holder(&marks).map(|(namespace, name)| {
            registry.cache().get(&if namespace.is_empty() { CLUSTER_POLICIES } else { POLICIES }.key(namespace, name))
        }) {
            Some(Some(policy)) => self.holds.missing_override(&self.context, &policy, key)?,
            // The policy has gone, perhaps with its overrides, and the binder has yet to say so.
            Some(None) if marks.annotation(TEMPLATE_DIGEST).is_some() => return Ok(false),
            _ => None,
        };
        let clusters = targets(&binding.spec).into_iter().filter(|_| missing.is_none());
        let outcomes =
            join_all(clusters.map(|cluster| self.place(key, binding, (content, &near), cluster, only_try))).await;
        let (held, failed): (Vec<_>, Vec<_>) =
            outcomes.into_iter().filter_map(Result::err).chain(missing).partition(holds::is_hold);
        if let Some(failure) = failed.into_iter().next() {
            return Err(failure);
        }
        holds::report(registry, (object, binding), template, held.first()).await?;
        // A webhook may come back by itself.
        if held.iter().any(|hold| hold.reason == interpreter::FAILED) {
            self.queue.add_after(key.clone(), RETRY_INTERPRETER);
        }
        Ok(held.is_empty())
    }

    async fn place(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        source: (&Value, &Near),
        cluster: &str,
        only_try: bool,
    ) -> Result<(), ApiError> {
        let Context { registry, interpreter, clusters, .. } = &*self.context;
        let work = WORKS.key(&execution_namespace(cluster), &Identity::of(&binding.spec.resource).work_name());
        let old = registry.cache().get(&work);
        let member_key = CLUSTERS.key("", cluster);
        let member = clusters.get(&member_key).filter(|member| member.metadata.deletion_timestamp.is_none());
        if let Some(other) = old.as_deref().and_then(links::binding_of).filter(|owner| owner != key) {
            return Err(ApiError::conflict(&work, format!("it belongs to {other}")));
        }
        // A Work on its way out must finish first. Its end brings us back.
        let Some(member) = member.filter(|_| old.as_ref().is_none_or(|old| !old.is_deleting())) else { return Ok(()) };
        let needs = dependencies::recorded(binding.metadata.annotations.get(DEPENDENCIES));
        if !self.order.may_arrive(&self.context, &work, &needs, key) {
            return match &old {
                // The copy that is there goes on running, so a member that is away holds up no other.
                Some(old) => self.keep_terms(&binding.spec, cluster, old).await,
                None => Err(ApiError::conflict(&work, "its dependencies have not arrived yet")),
            };
        }
        let mut wanted = manifest::render(interpreter, (key, binding), source, &member).await.map_err(|error| {
            // There may be no Work yet that leads from the cluster back to this binding.
            let now = registry
                .cache()
                .get(&member_key)
                .filter(|now| now.revision.to_string() == member.metadata.resource_version);
            if !self.holds.wait_for(registry.cache(), &member_key, now.as_ref(), key) {
                self.queue.add(key.clone());
            }
            ApiError { message: format!("cluster {cluster}: {}", error.message), ..error }
        })?;
        if only_try {
            return Ok(());
        }
        if self.autoscalers.scales(registry.cache(), &work) {
            wanted.manifest.set(&["metadata", "annotations", AUTOSCALED], "true");
        }
        wanted.annotations.extend(order::annotations(&needs, old.as_deref(), &wanted.manifest));
        works::write(registry, &work, old.as_ref(), wanted).await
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
