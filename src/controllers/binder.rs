//! Template + policy → binding. It alone decides a binding's terms; the scheduler adds only the clusters.
//!
//! It deletes nothing. A binding goes with its template, through its owner reference.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ORPHANED, ResourceBinding};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::{EVERYTHING, PropagationPolicy};
use flotilla_api::karmada::service::MultiClusterService;
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::Object;
use flotilla_api::well_known::{CLUSTER_POLICIES, MULTI_CLUSTER_SERVICES, POLICIES, PRIORITY_CLASSES};
use flotilla_plan::bind::{self, Claim, DEFERRED, Demand, Step, claim};
use flotilla_plan::scope;
use flotilla_queue::Queue;
use flotilla_store::Change;
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use super::events::{self, Severity};
use super::reach::{Index, Reach};
use super::{Context, WORKERS, express, links, trouble};

/// In place of a kind: the policies that name a PriorityClass, whose name stands in place of a namespace.
const OF_PRIORITY: &str = "(priority)";

struct Binder {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    policies: RwLock<Index<ObjectKey, PropagationPolicy>>,
    /// The versions of templates that are being marked. A mark needs no turn of its own, and if another write takes its
    /// place, the mark fails and the turn is taken again.
    marking: Mutex<HashSet<Revision>>,
    /// Until then every template is queued anyway, so a policy need not look for its own.
    caught_up: AtomicBool,
}

pub async fn run(context: Arc<Context>) {
    let queue = context.pipeline.binder.clone();
    let binder = Arc::new(Binder {
        context,
        queue,
        policies: RwLock::default(),
        marking: Mutex::default(),
        caught_up: false.into(),
    });
    let observing = binder.clone();
    let _observer = binder.context.registry.cache().observe(move |change| observing.notice(change));
    binder.caught_up.store(true, Ordering::SeqCst);
    binder.queue.postpone();
    let context = &*binder.context;
    let revisit =
        |kind: &str| Reach::whole(kind, "").templates(context).into_iter().for_each(|key| binder.queue.add(key));
    tokio::join!(
        context.interpreter.on_change(revisit),
        trouble::run(&context.registry, &binder.queue, WORKERS, |key| binder.bind(key))
    );
}

impl Binder {
    fn notice(&self, change: &Change) {
        let key = change.key();
        let touched = if key.collection == POLICIES || key.collection == CLUSTER_POLICIES {
            self.policies.write().set(key, change.new.as_ref().and_then(|new| new.parse().ok()).map(with_reaches))
        } else if key.collection == MULTI_CLUSTER_SERVICES {
            let policy = change.new.as_ref().and_then(|new| new.parse::<MultiClusterService>().ok()?.policy());
            self.policies.write().set(key, policy.map(with_reaches))
        } else if links::is_binding(key) {
            let is_unowned = |new: &Arc<Object>| new.meta.owner_references.is_empty() && !change.is_only_status();
            if let Some(last) =
                change.new.as_ref().or(change.old.as_ref()).filter(|_| change.new.as_ref().is_none_or(is_unowned))
            {
                let template = Identity::of(&links::reference(last)).key(&self.context.registry.catalog());
                template.into_iter().for_each(|template| self.queue.add(template));
            }
            if self.caught_up.load(Ordering::SeqCst) {
                self.context
                    .dependents
                    .concerned(&self.context, change)
                    .into_iter()
                    .for_each(|key| self.queue.add(key));
            }
            return;
        } else {
            let is_our_mark = || change.old.as_ref().is_some_and(|old| self.marking.lock().contains(&old.revision));
            if scope::is_template(key) && change.new.is_some() && !change.is_only_status() && !is_our_mark() {
                self.queue.add(key.clone());
            }
            if key.collection != PRIORITY_CLASSES {
                return;
            }
            let policies = self.policies.read();
            let naming = policies.at(&Reach::whole(OF_PRIORITY, &key.name)).into_iter().flatten();
            naming.flat_map(|(_, policy)| reaches(policy)).collect()
        };
        if self.caught_up.load(Ordering::SeqCst) {
            touched.iter().flat_map(|reach| reach.templates(&self.context)).for_each(|key| self.queue.add(key));
        }
    }

    async fn bind(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Context { registry, config, dependents, .. } = &*self.context;
        let catalog = registry.catalog();
        let Some(resource) = catalog.stored(&key.collection) else { return Ok(()) };
        let Some(object) = registry.cache().get(&key).filter(|object| !object.is_deleting()) else {
            return self.show_as_orphan(Identity::new(resource, &key)).await;
        };
        let admitted = config.scope.admits(&object);
        let near = |kind| self.policies.read().near(kind, &key, object.meta.labels.iter());
        let mut policies = near(&resource.kind);
        policies.extend(near(EVERYTHING));
        policies.retain(|_, _| admitted);
        let place = links::binding(registry.cache(), Identity::new(resource, &key));
        if place.is_err() && policies.is_empty() && !dependents.may_be_needed(resource, &object) {
            return Ok(());
        }
        let held = place.as_ref().ok();
        // The binding of an earlier template of this name goes first, with its copies. Its end brings us back.
        if held.is_some_and(|held| {
            held.is_deleting() || held.meta.owner_references.iter().any(|owner| *owner.uid != *object.meta.uid)
        }) {
            return Ok(());
        }
        let template = registry.view(resource, &object).await?;
        let held_value = held.map(|held| held.value()).unwrap_or_default();
        let demand = if admitted { dependents.demand(resource, &template) } else { Demand::default() };
        let candidates = claim::candidates(policies.values().map(|policy| &**policy), &catalog, resource, &template);
        let choice =
            bind::choose(&candidates, (&template, object.revision), &held_value, !demand.required_by.is_empty());

        let new = match choice.step {
            Step::Leave => None,
            Step::Wait => Some(bind::waiting(held_value, choice.policy, &demand)),
            Step::Bind(policy) => {
                let old: Option<ResourceBinding> =
                    held.map(|held| held.parse()).transpose().map_err(ApiError::internal)?;
                let claim = match policy {
                    Some(policy) => Some(self.claim(policy, &object, &template).await?),
                    None => None,
                };
                let mut new = bind::binding(old.as_ref(), &template, &choice.digest, claim, &demand);
                // A workload that runs already goes on being updated, at the priority that it had.
                if let Some(policy) = policy
                    && !self.prioritise(&mut new, policy, &object).await
                    && old.is_none_or(|old| old.spec.placement.is_none())
                {
                    return Ok(());
                }
                Some(new)
            }
        };
        let draft = match (new, &place) {
            (Some(new), Ok(held)) => Some(registry.draft(held, new)?).filter(|new| !new.has_the_content_of(held)),
            (Some(new), Err(free)) => Some(registry.draft_new(free, new).await?),
            (None, _) => None,
        };
        let title = |it: &PropagationPolicy| format!("the {} {}", it.kind, it.metadata.name);
        let holds =
            |it: &&PropagationPolicy| claim::holder(&template) == Some((&it.metadata.namespace, &it.metadata.name));
        let ousted = candidates.iter().map(|it| it.policy).find(holds).zip(choice.policy.filter(|it| !holds(it)));
        let preemption = ousted.map(|(old, new)| format!("{} has taken it from {}", title(new), title(old)));
        let mark = self.mark(&object, template, choice.policy, choice.deferred_at);
        match draft {
            Some(draft) => express::store(&self.context, draft, mark).await?,
            None => mark.await?,
        }
        if let Some(message) = preemption {
            events::record(registry, &object, Severity::Normal, "PreemptPolicySucceed", &message).await;
        }
        Ok(())
    }

    /// Marks a binding that has outlived its template, as after `--cascade=orphan`, so that commands list its copies.
    async fn show_as_orphan(&self, template: Identity<'_>) -> Result<(), ApiError> {
        let registry = &self.context.registry;
        let unowned = links::binding(registry.cache(), template).ok().filter(|it| it.meta.owner_references.is_empty());
        let Some(held) = unowned.filter(|held| !held.is_deleting()) else { return Ok(()) };
        let binding: ResourceBinding = held.parse().map_err(ApiError::internal)?;
        if binding.is_hand_written() || binding.is_only_a_dependency() {
            return Ok(());
        }
        let disown = |binding: &mut Value| {
            binding.set(&["metadata", "labels", ORPHANED], "true");
            claim::mark(binding, None);
        };
        registry.edit(&held, disown).await.map(drop)
    }

    async fn claim<'a>(
        &self,
        policy: &'a PropagationPolicy,
        object: &Object,
        template: &Value,
    ) -> Result<Claim<'a>, ApiError> {
        let Context { registry, interpreter, .. } = &*self.context;
        let read = futures::try_join!(interpreter.replicas(template), interpreter.needs(policy, template));
        if let Err(error) = &read {
            events::record(registry, object, Severity::Warning, "ApplyPolicyFailed", &error.message).await;
        }
        read.map(|(replicas, needs)| Claim { policy, replicas, needs })
    }

    /// Returns false if the policy names a class that does not exist. Its arrival brings us back.
    async fn prioritise(&self, binding: &mut Value, policy: &PropagationPolicy, template: &Object) -> bool {
        let registry = &self.context.registry;
        let name = policy.spec.schedule_priority.as_ref().map(|it| &it.priority_class_name);
        let class = name.and_then(|name| registry.cache().get(&PRIORITY_CLASSES.key("", name)));
        if let Some(name) = name.filter(|_| class.is_none()) {
            let why = format!("Its policy names the PriorityClass {name}, which the hub does not have");
            events::record(registry, template, Severity::Warning, "ApplyPolicyFailed", &why).await;
            return false;
        }
        bind::prioritise(binding, class.map(|class| class.value()).as_ref());
        true
    }

    /// Shows the claim on the template.
    fn mark<'a>(
        &'a self,
        object: &'a Arc<Object>,
        mut template: Value,
        policy: Option<&PropagationPolicy>,
        deferred_at: Option<String>,
    ) -> impl Future<Output = Result<(), ApiError>> + use<'a> {
        let before = template["metadata"].clone();
        template.set(&["metadata", "annotations", DEFERRED], deferred_at);
        claim::mark(&mut template, policy);
        let marked = template.unset(&["metadata"]).filter(|marked| *marked != before);
        async move {
            let Some(marked) = marked else { return Ok(()) };
            self.marking.lock().insert(object.revision);
            let _marking = Marking(self, object.revision);
            self.context.registry.set_marks(object, &marked).await.map(drop)
        }
    }
}

/// Ends a mark, also one that is dropped since its binding could not be stored.
struct Marking<'a>(&'a Binder, Revision);

impl Drop for Marking<'_> {
    fn drop(&mut self) {
        self.0.marking.lock().remove(&self.1);
    }
}

fn reaches(policy: &PropagationPolicy) -> impl Iterator<Item = Reach> {
    policy.spec.resource_selectors.iter().flat_map(|selector| Reach::of(selector, &policy.metadata.namespace))
}

fn with_reaches(policy: PropagationPolicy) -> (PropagationPolicy, Vec<Reach>) {
    let class = policy.spec.schedule_priority.as_ref().map(|it| Reach::whole(OF_PRIORITY, &it.priority_class_name));
    let reaches = reaches(&policy).chain(class).collect();
    (policy, reaches)
}
