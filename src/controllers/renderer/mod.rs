//! Binding → one Work for each of its clusters.
//!
//! A Work is deleted only on a recorded decision: its binding is being deleted, or no longer lists its cluster. A
//! template that is missing, or a binding that cannot be read, changes nothing.

mod manifest;
mod order;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use self::order::Order;
use super::binder::plan;
use super::dependencies::{self, DEPENDENCIES};
use super::links::{self, BINDING_FINALIZER, Identity, ORPHANED, TEMPLATE_DIGEST};
use super::{Context, WORKERS, works};
use crate::api::error::ApiError;
use crate::api::karmada::binding::{ResourceBinding, ResourceBindingSpec, SCHEDULED};
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::{CLUSTERS, WORKS, execution_namespace};
use crate::api::{condition, digest};
use crate::queue::Queue;
use crate::store::Change;

struct Renderer {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    order: Order,
}

pub async fn run(context: Arc<Context>) {
    let renderer = Arc::new(Renderer { context, queue: Queue::new("renderer"), order: Order::default() });
    let observing = renderer.clone();
    let _observer = renderer.context.registry.cache().observe(move |change| observing.notice(change));
    renderer.queue.run(WORKERS, |key| renderer.reconcile(key)).await;
}

/// Where a binding's template must be: where it was scheduled, and wherever a workload needs it.
pub fn targets(spec: &ResourceBindingSpec) -> BTreeSet<&str> {
    let required = spec.required_by.iter().flat_map(|dependent| &dependent.clusters);
    spec.clusters.iter().chain(required).map(|target| target.name.as_str()).collect()
}

impl Renderer {
    fn notice(&self, change: &Change) {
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

    async fn reconcile(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Context { registry, works, .. } = &*self.context;
        let Some(object) = registry.cache().get(&key) else { return Ok(()) };
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        binding.spec.resource.namespace = key.namespace.to_string();
        let existing = works.of(&key, Identity::of(&binding.spec.resource));
        if object.is_deleting() {
            // Without waiting for the members, so that one that is away holds up nobody.
            all(existing.values().map(|work| registry.remove(work))).await?;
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
        let Some(content) = self.content(&binding).await? else { return Ok(()) };
        let wanted = targets(spec);
        // Old Works go only once the new ones are written, or a failure here would leave the workload nowhere.
        all(wanted.iter().map(|cluster| self.place(&key, &binding, &content, cluster))).await?;
        let unwanted = existing
            .iter()
            .filter(|(cluster, work)| !wanted.contains(cluster.as_str()) && self.order.may_leave(work, &key));
        all(unwanted.map(|(_, work)| registry.remove(work))).await
    }

    /// What travels of the binding's template. `None` if it is gone, or has changed since the binder saw it.
    async fn content(&self, binding: &ResourceBinding) -> Result<Option<Value>, ApiError> {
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
        Ok(Some(content))
    }

    async fn place(
        &self,
        key: &ObjectKey,
        binding: &ResourceBinding,
        content: &Value,
        cluster: &str,
    ) -> Result<(), ApiError> {
        let Context { registry, interpreter, .. } = &*self.context;
        let work = WORKS.key(&execution_namespace(cluster), &Identity::of(&binding.spec.resource).work_name());
        let old = registry.cache().get(&work);
        let joined = registry.cache().get(&CLUSTERS.key("", cluster)).is_some_and(|cluster| !cluster.is_deleting());
        if let Some(other) = old.as_deref().and_then(links::binding_of).filter(|owner| owner != key) {
            return Err(ApiError::conflict(&work, format!("it belongs to {other}")));
        }
        // A Work on its way out must finish first. Its end brings us back.
        if !joined || old.as_ref().is_some_and(|old| old.is_deleting()) {
            return Ok(());
        }
        let needs = dependencies::recorded(binding.metadata.annotations.get(DEPENDENCIES));
        if !self.order.may_arrive(&self.context, &work, &needs, key) {
            return Err(ApiError::conflict(&work, "its dependencies have not arrived yet"));
        }
        let mut wanted = manifest::render(interpreter, (key, binding), content, cluster).await?;
        wanted.annotations.insert(order::NEEDS.into(), order::annotation(&needs));
        works::write(registry, &work, old.as_ref(), wanted).await
    }
}

/// Whether `spec.clusters` is the scheduler's answer to the current spec, or the best that it will be. Rendering any
/// sooner would send a new template with the old shares.
fn is_scheduled(binding: &ResourceBinding) -> bool {
    let (spec, status) = (&binding.spec, &binding.status);
    spec.placement.is_none()
        || status.scheduler_observed_generation >= binding.metadata.generation
        || condition::find(&status.conditions, SCHEDULED).is_some_and(|scheduled| !scheduled.holds())
        || spec.suspension.as_ref().is_some_and(|suspension| suspension.scheduling == Some(true))
        || !["", "default-scheduler"].contains(&spec.scheduler_name.as_str())
}

/// Runs every write, also after one has failed, so that one cluster's trouble is not another's.
async fn all(writes: impl Iterator<Item = impl Future<Output = Result<(), ApiError>>>) -> Result<(), ApiError> {
    join_all(writes).await.into_iter().collect()
}
