//! Gathers the facts about the copies that a binding no longer wants, asks the removal planner, and takes each verdict
//! to the door. It decides nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{KEPT, Reason, Standing, Withdrawal};
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{CLUSTERS, NAMESPACES};
use flotilla_plan::bind::claim;
use flotilla_plan::removal::{self as planner, Facts, Surroundings, Template};
use flotilla_plan::usage::Cause;
use flotilla_plan::withdrawal::Lanes;
use flotilla_plan::{Clock, MemberCopy, brake};
use flotilla_store::registry::Propagation;
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use super::Renderer;
use crate::events::{self, Severity};
use crate::removal::{self, Keepers};
use crate::{Context, front_door, works};

/// By cluster.
pub(super) type Works = BTreeMap<String, Arc<Object>>;

/// Whatever keeps a copy wakes its binding when it changes.
struct Around<'a> {
    renderer: &'a Renderer,
    binding: &'a ObjectKey,
    works: &'a Works,
}

impl Renderer {
    /// Whether any of a living binding's Works needs a verdict. Most turns end here, having parsed none.
    pub(super) fn has_leavers(&self, binding: &ResourceBinding, works: &Works) -> bool {
        let (wanted, mut has_leavers) = (binding.spec.targets(), false);
        for (cluster, work) in works {
            let member = self.context.clusters.get(&CLUSTERS.key("", cluster));
            if wanted.contains(cluster.as_str()) && member.is_none_or(|it| it.metadata.deletion_timestamp.is_none()) {
                self.context.door.stays(cluster, &work.key.name);
                has_leavers |= work.meta.labels.value_of(KEPT).is_some();
            } else {
                has_leavers = true;
            }
        }
        has_leavers
    }

    /// Whether a binding's template is being deleted in the foreground. If so, the binding is woken when that changes.
    pub(super) fn is_awaited(&self, key: &ObjectKey, binding: &ResourceBinding) -> bool {
        let (registry, resource) = (&self.context.registry, &binding.spec.resource);
        let template = Identity::of(resource).key(&registry.catalog()).and_then(|key| registry.cache().get(&key));
        let waits = |it: &Arc<Object>| {
            it.is_deleting()
                && *it.meta.uid == resource.uid
                && Propagation::implied_by(it) == Some(Propagation::Foreground)
        };
        let Some(template) = template.filter(waits) else { return false };
        if !self.holds.wait_for(registry.cache(), &template.key, Some(&template), key) {
            self.queue.add(key.clone());
        }
        true
    }

    pub(super) fn copies(&self, works: &Works) -> Result<BTreeMap<String, MemberCopy>, ApiError> {
        let copy = |work: &Object| work.parse().map(|work| self.context.copy_of(&work)).map_err(ApiError::internal);
        works.iter().map(|(cluster, work)| Ok((cluster.clone(), copy(work)?))).collect()
    }

    /// `binding` is None once it has gone. `is_sent` is as in [`Facts`].
    pub(super) async fn clear(
        &self,
        (key, binding): (&ObjectKey, Option<&ResourceBinding>),
        works: &Works,
        is_sent: bool,
    ) -> Result<(), ApiError> {
        let context = &*self.context;
        if works.is_empty() {
            return Ok(());
        }
        // A wish to preserve counts from when it is stored. The binder may not have had its turn since.
        let policy = binding.and_then(claim::policy_of).and_then(|policy| context.registry.cache().get(&policy));
        let policy_preserves =
            policy.as_ref().is_some_and(|it| it.value().at(&["spec", "preserveResourcesOnDeletion"]) == true);
        let is_preserved = binding.is_some_and(|binding| planner::is_preserved(binding, policy_preserves));
        let (copies, now) = (self.copies(works)?, Timestamp::now());
        let plan = planner::plan(Facts {
            binding,
            ending: binding.and_then(|binding| why_ending(context, binding, policy.is_some())),
            is_awaited: binding.is_some_and(|binding| self.is_awaited(key, binding)),
            is_preserved,
            is_sent,
            copies: &copies,
            around: &Around { renderer: self, binding: key, works },
            config: &context.config.moves,
            clock: Clock::new(now, context.leading_since),
        });
        if let Some(wake) = plan.wake {
            self.queue.add_after(key.clone(), wake.duration_since(now).unsigned_abs());
        }
        let pass = async |(cluster, verdict): (String, _)| {
            let terms = |work: &mut Value| {
                if let Some(ResourceBinding { spec, .. }) = binding {
                    works::Terms::of(spec, &cluster).preserving(is_preserved).update(context, &cluster, work);
                }
            };
            if !removal::pass(context, (&works[&cluster], &copies[&cluster]), verdict, terms).await? {
                self.queue.add_after(key.clone(), brake::SETTLE);
            } else if let Some((binding, why)) = binding.zip(plan.cut_short.get(&cluster)) {
                warn_of_cut(context, binding, &cluster, why).await;
            }
            Ok(())
        };
        // Each is tried, also after one has failed, so that one cluster's trouble is not another's.
        join_all(plan.verdicts.into_iter().map(pass)).await.into_iter().collect()
    }
}

async fn warn_of_cut(context: &Context, binding: &ResourceBinding, cluster: &str, why: &str) {
    let (registry, limit) = (&context.registry, context.config.moves.traffic_timeout);
    let template = Identity::of(&binding.spec.resource).key(&registry.catalog());
    if let Some(template) = template.and_then(|key| registry.cache().get(&key)) {
        let message = format!("Its copy in {cluster} has waited {limit:?}, and waits no longer, though {why}");
        events::record(registry, &template, Severity::Warning, "TrafficNotDrained", &message).await;
    }
}

fn why_ending(context: &Context, binding: &ResourceBinding, is_claimed: bool) -> Option<Reason> {
    binding.metadata.deletion_timestamp.as_ref()?;
    let (cache, resource) = (context.registry.cache(), &binding.spec.resource);
    let template = Identity::of(resource).key(&context.registry.catalog()).and_then(|key| cache.get(&key));
    let template = match template.filter(|it| !it.is_deleting() && ["", &it.meta.uid].contains(&&*resource.uid)) {
        Some(_) => Template::Present { is_claimed },
        None => {
            let namespace = cache.get(&NAMESPACES.key("", &resource.namespace));
            Template::Deleted { with_its_namespace: namespace.is_some_and(|it| it.is_deleting()) }
        }
    };
    Some(planner::why_ending(binding, template))
}

impl Surroundings for Around<'_> {
    fn standing(&self, cluster: &str) -> Option<Standing> {
        self.renderer.context.standing(cluster)
    }

    fn user(&self, cluster: &str, cause: Cause) -> Option<String> {
        let Renderer { context, watches, queue, .. } = self.renderer;
        let keepers = Keepers::of(context, &self.works.get(cluster)?.key, cause)?;
        for (key, seen) in &keepers.works {
            watches.watch(key, self.binding);
            if context.registry.cache().get(key).is_none_or(|now| now.revision != *seen) {
                queue.add(self.binding.clone());
            }
        }
        Some(keepers.user)
    }

    fn lanes(&self, cluster: &str, withdrawal: Option<&Withdrawal>) -> Lanes {
        let Renderer { context, watches, .. } = self.renderer;
        front_door::lanes(context, (cluster, &self.works[cluster]), withdrawal, |key| watches.watch(key, self.binding))
    }
}
