//! Binding → one Work for each of its clusters.
//!
//! The Works that it no longer wants go to the removal planner. A binding that cannot be read changes nothing.

mod autoscalers;
mod clear;
mod holds;
mod manifest;
mod order;
mod place;
mod rollout;
mod stop;
mod surcharge;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flotilla_api::condition::{self, Condition};
use flotilla_api::digest;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::{
    BINDING_FINALIZER, ResourceBinding, ResourceBindingSpec, SCHEDULED, TEMPLATE_DIGEST,
};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::Standing;
use flotilla_api::karmada::rollout::RolloutStatus;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTERS, WORKS, execution_namespace};
use flotilla_plan::removal::bars_starts;
use flotilla_plan::{bind, quota};
use flotilla_queue::{Next, Queue};
use flotilla_store::Change;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use self::autoscalers::Autoscalers;
use self::holds::Holds;
use self::order::Order;
use self::rollout::revisions::{self, Revisions};
pub use self::rollout::undo::UndoChecks;
pub use self::stop::HoldReason;
use self::stop::Stop;
use super::reach::Reach;
use super::works::Terms;
use super::{Context, WORKERS, links, overrides, trouble};

pub(crate) struct Renderer {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    order: Order,
    holds: Holds,
    /// What the rollouts and removals that are under way have read, statuses included.
    watches: Holds,
    /// Of each cluster, as it was last seen.
    standings: Mutex<HashMap<Arc<str>, Standing>>,
    autoscalers: Autoscalers,
    /// Until then every binding is queued anyway, so an override need not look for its own.
    caught_up: AtomicBool,
}

pub async fn run(context: Arc<Context>) {
    let renderer = Arc::new(Renderer {
        queue: context.pipeline.renderer.clone(),
        context,
        order: Order::default(),
        holds: Holds::default(),
        watches: Holds::default(),
        standings: Mutex::default(),
        autoscalers: Autoscalers::default(),
        caught_up: false.into(),
    });
    let observing = renderer.clone();
    let _observer = renderer.context.registry.cache().observe(move |change| observing.notice(change));
    renderer.caught_up.store(true, Ordering::SeqCst);
    renderer.queue.postpone();
    renderer.context.express.renderer.get_or_init(|| Arc::downgrade(&renderer));
    let reinterpreted = renderer.context.interpreter.on_change(|kind| renderer.revisit(&Reach::whole(kind, "")));
    tokio::join!(
        reinterpreted,
        trouble::run(&renderer.context.registry, &renderer.queue, WORKERS, |key| renderer.reconcile(key))
    );
}

impl Renderer {
    fn notice(&self, change: &Change) {
        self.notice_influences(change);
        self.notice_watched(change);
        self.context.retenanted(change).into_iter().for_each(|binding| self.queue.add(binding));
        if links::is_binding(change.key()) {
            // The scheduler has spoken, or someone has steered the rollout.
            let status_matters = || {
                let [old, new] = [&change.old, &change.new].map(|one| one.as_ref()?.status().ok().map(Gist::parts));
                old != new
            };
            if !change.is_only_status() || status_matters() {
                self.queue.add_unless_borrowed(change.key().clone());
            }
        } else if change.key().collection == CLUSTERS {
            self.notice_standing(&change.key().name);
        } else if change.key().collection == WORKS {
            let work = change.new.as_deref().or(change.old.as_deref());
            work.and_then(|work| self.context.works.keeper_of(work)).into_iter().for_each(|key| self.queue.add(key));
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

    /// Whether a copy may go depends on its cluster's standing, and on those of the clusters that replace it.
    fn notice_standing(&self, cluster: &Arc<str>) {
        let Context { registry, works, .. } = &*self.context;
        let new = self.context.standing(cluster);
        let old = match &new {
            Some(new) => self.standings.lock().insert(cluster.clone(), new.clone()),
            None => self.standings.lock().remove(cluster),
        };
        if old.is_none() || old == new {
            return;
        }
        let mut woken = works.keepers();
        if old.and_then(|old| old.unjoin) != new.and_then(|new| new.unjoin) {
            let all = registry.cache().snapshot(&WORKS);
            woken.extend(all.range(Some(&execution_namespace(cluster)), None).filter_map(|it| links::binding_of(it)));
        }
        woken.into_iter().for_each(|binding| self.queue.add(binding));
    }

    /// Wakes the bindings whose manifests a change bears on from outside: by way of an override or an autoscaler.
    fn notice_influences(&self, change: &Change) {
        let Context { registry, works, .. } = &*self.context;
        let (key, wake_binding) = (change.key(), |work: &Arc<Object>| {
            links::binding_of(work).into_iter().for_each(|binding| self.queue.add(binding))
        });
        if self.caught_up.load(Ordering::SeqCst) {
            self.context.overrides.reach_of(change).iter().for_each(|reach| self.revisit(reach));
        }
        if overrides::cluster_looks_different(change) {
            registry.cache().snapshot(&WORKS).range(Some(&execution_namespace(&key.name)), None).for_each(wake_binding);
        }
        self.autoscalers
            .notice(change, works)
            .iter()
            .for_each(|name| works.named(name).values().for_each(wake_binding));
        if !change.is_only_status() {
            self.holds.released_by(key).into_iter().for_each(|binding| self.queue.add(binding));
        }
    }

    fn revisit(&self, reach: &Reach) {
        reach.bindings(&self.context).into_iter().for_each(|binding| self.queue.add(binding));
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, ApiError> {
        match self.render(key).await {
            Ok(()) | Err(Stop::Held(_)) => Ok(Next::Done),
            Err(Stop::Waiting(why)) => Ok(Next::Wait(why.into())),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    /// Writes the Works of a binding that has yet to be stored, unless it has stages, or copies that are to leave.
    /// Returns whether that is all that its turn would do.
    pub(crate) async fn render_draft(&self, draft: &Arc<Object>) -> bool {
        let Ok(mut binding) = draft.parse::<ResourceBinding>() else { return false };
        binding.spec.resource.namespace = draft.key.namespace.to_string();
        let existing = self.context.works.of(&draft.key, Identity::of(&binding.spec.resource));
        let is_plain = binding.spec.rollout.is_none()
            && binding.status.rollout.is_none()
            && draft.has_finalizer(BINDING_FINALIZER)
            && !self.has_leavers(&binding, &existing);
        let bars_growth = || bars_starts(&binding, &Default::default(), &self.context.config.moves);
        is_plain && matches!(self.send((draft, &binding), bars_growth()).await, Ok(true))
    }

    async fn render(&self, key: ObjectKey) -> Result<(), Stop> {
        let Context { registry, works, .. } = &*self.context;
        let Some(object) = registry.cache().get(&key) else {
            self.clear((&key, None), &works.of_keeper(&key), false).await?;
            return Ok(Revisions::of(registry, &key).keep_only(&[]).await?);
        };
        let mut binding: ResourceBinding = object.parse().map_err(ApiError::internal)?;
        binding.spec.resource.namespace = key.namespace.to_string();
        let its_works = || works.of(&key, Identity::of(&binding.spec.resource));
        let existing = its_works();
        if object.is_deleting() {
            self.clear((&key, Some(&binding)), &existing, false).await?;
            Revisions::of(registry, &key).keep_only(&[]).await?;
            // Otherwise it does not wait for the members, so that one that is away holds up nobody.
            if self.is_awaited(&key, &binding) && !its_works().is_empty() {
                return Ok(());
            }
            crate::status::forget(&self.context, &binding).await?;
            registry.set_finalizer(&object, BINDING_FINALIZER, false).await?;
            return Ok(());
        }
        if binding.is_only_a_dependency() && binding.spec.required_by.is_empty() && existing.is_empty() {
            return Ok(registry.remove(&object).await?);
        }
        if !object.has_finalizer(BINDING_FINALIZER) {
            registry.set_finalizer(&object, BINDING_FINALIZER, true).await?;
            return Ok(());
        }
        let has_leavers = self.has_leavers(&binding, &existing);
        let copies = if has_leavers { self.copies(&existing)? } else { Default::default() };
        let sent = self.send((&object, &binding), bars_starts(&binding, &copies, &self.context.config.moves)).await;
        if has_leavers {
            self.clear((&key, Some(&binding)), &its_works(), matches!(sent, Ok(true))).await?;
        }
        sent.map(drop)
    }

    /// Returns whether the Works of the clusters that the binding lists are written, or with `bars_growth` could be.
    async fn send(&self, (object, binding): (&Arc<Object>, &ResourceBinding), bars_growth: bool) -> Result<bool, Stop> {
        let spec = &binding.spec;
        // Before the scheduler has spoken, a new template would go out with the old shares.
        if !binding.is_scheduled() || binding.is_orphan() && spec.required_by.is_empty() || quota::holds_back(binding) {
            return Ok(false);
        }
        let Some((template, content)) = self.content(binding).await.map_err(Stop::Failed)? else { return Ok(false) };
        let is_sent = self.place_all((object, binding), &template, content, bars_growth).await?;
        if !is_sent {
            let (wanted, works) = (spec.targets(), self.context.works.of(&object.key, Identity::of(&spec.resource)));
            for (cluster, work) in works.iter().filter(|(cluster, _)| wanted.contains(cluster.as_str())) {
                self.keep_terms(spec, cluster, work).await?;
            }
        }
        Ok(is_sent)
    }

    /// For a Work whose manifest stays as it is.
    async fn keep_terms(&self, spec: &ResourceBindingSpec, cluster: &str, work: &Arc<Object>) -> Result<(), ApiError> {
        if work.is_deleting() {
            return Ok(());
        }
        let terms = |work: &mut Value| Terms::of(spec, cluster).update(&self.context, cluster, work);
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
        let mut content = bind::content(registry.view(resource, &object).await?);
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
        let is_placed = condition::find(&self.conditions, SCHEDULED)
            .map(|it| (it.holds(), it.reason.clone(), it.observed_generation));
        (self.scheduler_observed_generation, is_placed, self.rollout)
    }
}
