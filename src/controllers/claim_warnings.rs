//! Warns whoever writes a template that no policy would claim, or a selector that matches nothing. It refuses neither,
//! since the other half may well come next. A hub with no cluster warns of nothing here.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::json::{self, Json};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::{EVERYTHING, PropagationPolicy, PropagationSpec, ResourceSelector, SENDABLE};
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::object::{Object, ObjectMeta};
use flotilla_api::well_known::{
    CLUSTER_POLICIES, CLUSTERS, MULTI_CLUSTER_SERVICES, POLICIES, PROPAGATE_SERVICES, SERVICES,
};
use flotilla_plan::bind::claim;
use flotilla_plan::scope::{self, Scope};
use flotilla_store::registry::unclaimed::SELECTING;
use flotilla_store::registry::{Admission, Attempt};
use flotilla_store::{Cache, Observer};
use futures::future::{self, BoxFuture};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::links;
use crate::reach::{Index, Reach};

/// In place of a kind: the namespaces in which a policy's workloads bring their dependencies, or their Services.
const DEPENDENCIES: &str = "(dependencies)";
const THEIR_SERVICES: &str = "(services)";
const DEPENDENCY_KINDS: [&str; 6] =
    ["ConfigMap", "PersistentVolumeClaim", "ResourceClaim", "ResourceClaimTemplate", "Secret", "ServiceAccount"];

pub struct ClaimWarnings {
    scope: Scope,
    /// With only what decides a claim.
    policies: Arc<RwLock<Index<ObjectKey, PropagationPolicy>>>,
    _observer: Observer,
}

impl ClaimWarnings {
    pub fn new(cache: &Cache, scope: Scope) -> Self {
        let policies = Arc::<RwLock<Index<_, _>>>::default();
        let kept = policies.clone();
        let _observer = cache.observe_from(&[POLICIES, CLUSTER_POLICIES], move |change| {
            if [POLICIES, CLUSTER_POLICIES].contains(&change.key().collection) {
                kept.write().set(change.key(), change.new.as_ref().and_then(|new| new.parse().ok()).map(outline));
            }
        });
        Self { scope, policies, _observer }
    }

    fn check(&self, attempt: Attempt, new: &Value) {
        let Attempt { registry, target, request, old, .. } = attempt;
        if !target.subresource.is_empty() || registry.cache().snapshot(&CLUSTERS).is_empty() {
            return;
        }
        if SELECTING.contains(&target.resource.collection) {
            let selectors = Vec::<ResourceSelector>::deserialize(&new["spec"]["resourceSelectors"]).unwrap_or_default();
            let is_same = old.is_some_and(|old| old["spec"] == new["spec"]);
            let idle = if is_same { Vec::new() } else { registry.idle_selectors(&target.namespace, &selectors) };
            idle.into_iter().for_each(|why| request.warn(format!("{} {}: {why}", target.resource.kind, target.name)));
        } else if self.goes_nowhere(attempt, new) {
            let what = Identity::new(&target.resource, &target.key()).to_string();
            request.warn(format!("no policy claims {what} yet, so it is in no member"));
        }
    }

    fn goes_nowhere(&self, Attempt { registry, target, .. }: Attempt, new: &Value) -> bool {
        let (key, resource) = (target.key(), &target.resource);
        let is_leaving = new["metadata"]["deletionTimestamp"].is_string();
        if is_leaving || !scope::is_template(&key) || !scope::is_for_members(resource, new) {
            return false;
        }
        let head = json::to_vec(
            &json!({"metadata": {"name": key.name, "labels": new["metadata"]["labels"].as_object().cloned().unwrap_or_default()}}),
        );
        let head = head.ok().and_then(|head| Object::new(key.clone(), Revision(0), &head).ok());
        let Some(head) = head.filter(|head| self.scope.admits(head)) else { return false };
        let policies = self.policies.read();
        let near = [&resource.kind, EVERYTHING].map(|kind| policies.near(kind, &key, head.meta.labels.iter()));
        let is_selected = near
            .iter()
            .flat_map(|all| all.values())
            .any(|policy| !claim::candidates([&**policy], &registry.catalog(), resource, new).is_empty());
        let brings = |what| ["", &key.namespace].iter().any(|home| policies.at(&Reach::whole(what, home)).is_some());
        let may_follow = match key.collection == SERVICES {
            true => {
                brings(THEIR_SERVICES)
                    || registry.cache().get(&MULTI_CLUSTER_SERVICES.key(&key.namespace, new.name())).is_some()
            }
            false => DEPENDENCY_KINDS.contains(&&*resource.kind) && brings(DEPENDENCIES),
        };
        // One that has lost its policy keeps its copies.
        !is_selected && !may_follow && links::binding(registry.cache(), Identity::new(resource, &key)).is_err()
    }
}

impl Admission for ClaimWarnings {
    fn validate<'a>(&'a self, attempt: Attempt<'a>, object: Option<&'a Value>) -> BoxFuture<'a, Result<(), ApiError>> {
        if let Some(object) = object {
            self.check(attempt, object);
        }
        Box::pin(future::ok(()))
    }
}

fn outline(PropagationPolicy { metadata, spec, .. }: PropagationPolicy) -> (PropagationPolicy, Vec<Reach>) {
    let ObjectMeta { namespace, deletion_timestamp, mut annotations, .. } = metadata;
    let mut reaches = Vec::from_iter(spec.resource_selectors.iter().flat_map(|it| Reach::of(it, &namespace)));
    let has_services = annotations.get(PROPAGATE_SERVICES).is_some_and(|value| value == "true");
    let brought =
        [(DEPENDENCIES, spec.propagate_deps), (THEIR_SERVICES, has_services)].into_iter().filter(|(_, is)| *is);
    let brought = brought.flat_map(|(what, _)| reaches.iter().map(move |reach| Reach::whole(what, &reach.namespace)));
    reaches.extend(Vec::from_iter(brought));
    annotations.retain(|key, _| key == SENDABLE);
    let metadata = ObjectMeta { namespace, deletion_timestamp, annotations, ..ObjectMeta::default() };
    let spec = PropagationSpec { resource_selectors: spec.resource_selectors, ..PropagationSpec::default() };
    (PropagationPolicy { metadata, spec, ..PropagationPolicy::default() }, reaches)
}
