//! Template + policy → binding. It alone decides a binding's terms; the scheduler adds only the clusters.
//!
//! It deletes nothing. A binding goes with its template, through its owner reference.

pub mod claim;
pub(super) mod index;
pub mod plan;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use self::index::{Index, Reach};
use self::plan::{Claim, DEFERRED, Dependent};
use super::dependencies::{self, DEPENDENCIES, Need, ROLLOUT_DEPENDENCIES};
use super::events::{self, Severity};
use super::links;
use super::{Context, WORKERS, scope};
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::binding::ResourceBinding;
use crate::api::karmada::binding::TEMPLATE_DIGEST;
use crate::api::karmada::identity::Identity;
use crate::api::karmada::policy::PropagationPolicy;
use crate::api::karmada::service::MultiClusterService;
use crate::api::key::{ObjectKey, Revision};
use crate::api::object::Object;
use crate::api::well_known::{CLUSTER_POLICIES, MULTI_CLUSTER_SERVICES, POLICIES};
use crate::queue::Queue;
use crate::store::Change;

struct Binder {
    context: Arc<Context>,
    queue: Queue<ObjectKey>,
    policies: RwLock<Index<PropagationPolicy>>,
    dependents: RwLock<Index<Dependent>>,
    /// The versions of templates that are being marked. A mark needs no turn of its own, and if another write takes its
    /// place, the mark fails and the turn is taken again.
    marking: Mutex<HashSet<Revision>>,
    /// Until then every template is queued anyway, so a policy need not look for its own.
    caught_up: AtomicBool,
}

pub async fn run(context: Arc<Context>) {
    let queue = Queue::new("binder");
    let binder = Arc::new(Binder {
        context,
        queue,
        policies: RwLock::default(),
        dependents: RwLock::default(),
        marking: Mutex::default(),
        caught_up: false.into(),
    });
    let observing = binder.clone();
    let _observer = binder.context.registry.cache().observe(move |change| observing.notice(change));
    binder.caught_up.store(true, Ordering::SeqCst);
    let Context { registry, interpreter, .. } = &*binder.context;
    let revisit =
        |kind: &str| Reach::whole(kind, "").templates(registry).into_iter().for_each(|key| binder.queue.add(key));
    tokio::join!(interpreter.on_change(revisit), binder.queue.run(WORKERS, |key| binder.bind(key)));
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
            if let (Some(gone), None) = (&change.old, &change.new) {
                let template = Identity::of(&links::reference(gone)).key(&self.context.registry.catalog());
                template.into_iter().for_each(|template| self.queue.add(template));
            }
            self.dependents.write().set(key, change.new.as_deref().and_then(indexed_dependent))
        } else {
            let is_our_mark = || change.old.as_ref().is_some_and(|old| self.marking.lock().contains(&old.revision));
            if scope::is_template(key) && change.new.is_some() && !change.is_only_status() && !is_our_mark() {
                self.queue.add(key.clone());
            }
            return;
        };
        if self.caught_up.load(Ordering::SeqCst) {
            touched
                .iter()
                .flat_map(|reach| reach.templates(&self.context.registry))
                .for_each(|key| self.queue.add(key));
        }
    }

    async fn bind(&self, key: ObjectKey) -> Result<(), ApiError> {
        let Context { registry, config, .. } = &*self.context;
        let catalog = registry.catalog();
        let Some((object, resource)) = registry.cache().get(&key).zip(catalog.stored(&key.collection)) else {
            return Ok(());
        };
        let admitted = config.scope.admits(&object);
        let mut policies = self.policies.read().near(&resource.kind, &key);
        let mut dependents = self.dependents.read().near(&resource.kind, &key);
        policies.retain(|_, _| admitted);
        let place = links::binding(registry.cache(), Identity::new(resource, &key));
        if object.is_deleting() || place.is_err() && policies.is_empty() && dependents.is_empty() {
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
        dependents
            .retain(|_, dependent| admitted && dependent.needs.iter().any(|need| need.is_met_by(resource, &template)));
        let candidates = claim::candidates(policies.values().map(|policy| &**policy), &catalog, resource, &template);
        let policy = claim::winner(&candidates, &[&template, &held_value]).map(|winner| winner.policy);

        let digest = plan::content_digest(&template);
        let deferred = policy.is_some_and(|policy| is_deferred(policy, &object, &template, &held_value, &digest));
        let wanted = policy.is_some() && !deferred || !dependents.is_empty();
        // A binding without our digest was written by hand, and is left alone until a policy claims its template.
        if wanted || held_value.annotation(TEMPLATE_DIGEST).is_some() {
            let old: Option<ResourceBinding> = held.map(|held| held.parse()).transpose().map_err(ApiError::internal)?;
            let dependents: Vec<_> = dependents.values().map(|dependent| &**dependent).collect();
            let new = match policy {
                Some(_) if deferred && claim::holder(&held_value).is_some() => {
                    let mut waiting = plan::required_by(held_value.clone(), &dependents);
                    claim::mark(&mut waiting, policy);
                    waiting
                }
                Some(policy) if !deferred => plan::binding(
                    old.as_ref(),
                    &template,
                    &digest,
                    Some(self.claim(policy, &object, &template).await?),
                    &dependents,
                ),
                _ => plan::binding(old.as_ref(), &template, &digest, None, &dependents),
            };
            match &place {
                Ok(held) => registry.replace(held, new).await?,
                Err(free) => registry.insert(free, new).await?,
            };
        }
        let deferred_at = deferred.then_some(digest).filter(|_| claim::holder(&held_value).is_none());
        self.mark(&object, template, policy, deferred_at).await
    }

    async fn claim<'a>(
        &self,
        policy: &'a PropagationPolicy,
        object: &Object,
        template: &Value,
    ) -> Result<Claim<'a>, ApiError> {
        let Context { registry, interpreter, .. } = &*self.context;
        let read = futures::try_join!(
            interpreter.replicas(template),
            dependencies::of_template(interpreter, policy, template)
        );
        if let Err(error) = &read {
            events::record(registry, object, Severity::Warning, "ApplyPolicyFailed", &error.message).await;
        }
        read.map(|(replicas, needs)| Claim { policy, replicas, needs })
    }

    /// Shows the claim on the template. It comes last, since nothing waits for it.
    async fn mark(
        &self,
        object: &Arc<Object>,
        mut template: Value,
        policy: Option<&PropagationPolicy>,
        deferred_at: Option<String>,
    ) -> Result<(), ApiError> {
        let put_marks = |template: &mut Value| {
            template.set(&["metadata", "annotations", DEFERRED], deferred_at.as_deref());
            claim::mark(template, policy);
        };
        let before = template["metadata"].clone();
        put_marks(&mut template);
        if template["metadata"] == before {
            return Ok(());
        }
        drop((template, before));
        self.marking.lock().insert(object.revision);
        let marked = self.context.registry.edit(object, put_marks).await;
        self.marking.lock().remove(&object.revision);
        marked.map(drop)
    }
}

/// Whether a lazy policy is still waiting for the template to change.
pub fn is_deferred(
    policy: &PropagationPolicy,
    object: &Object,
    template: &Value,
    binding: &Value,
    digest: &str,
) -> bool {
    let seen_at = template.annotation(DEFERRED).or(binding.annotation(TEMPLATE_DIGEST));
    let policy_came_last =
        policy.metadata.resource_version.parse().is_ok_and(|written: Revision| written > object.revision);
    let was_bound = claim::holder(template) == Some((&policy.metadata.namespace, &policy.metadata.name));
    policy.spec.activation_preference == "Lazy" && seen_at.map_or(policy_came_last && !was_bound, |seen| seen == digest)
}

fn with_reaches(policy: PropagationPolicy) -> (PropagationPolicy, Vec<Reach>) {
    let reaches =
        policy.spec.resource_selectors.iter().map(|selector| Reach::of(selector, &policy.metadata.namespace)).collect();
    (policy, reaches)
}

fn indexed_dependent(object: &Object) -> Option<(Dependent, Vec<Reach>)> {
    let mut needs = [DEPENDENCIES, ROLLOUT_DEPENDENCIES]
        .map(|key| dependencies::recorded(object.annotation(key).as_ref()))
        .concat();
    needs.retain(|need| object.key.namespace.is_empty() || *need.namespace == *object.key.namespace);
    if needs.is_empty() {
        return None;
    }
    let reaches = needs.iter().map(Need::reach).collect();
    Some((Dependent::new(object.parse().ok()?, needs), reaches))
}
