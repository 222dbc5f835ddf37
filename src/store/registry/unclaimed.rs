//! What goes nowhere: templates that no policy has claimed, and selectors that match nothing.

use std::sync::Arc;

use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::policy::ResourceSelector;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::{CLUSTER_OVERRIDES, CLUSTER_POLICIES, OVERRIDES, POLICIES};
use flotilla_plan::bind::claim;
use flotilla_plan::scope::{self, Scope};
use serde::Deserialize;

use super::Registry;

pub const UNCLAIMED: &str = "no policy claims it, so it is in no member";
/// The kinds that have `spec.resourceSelectors`, and select templates with them.
pub const SELECTING: [Collection; 4] = [POLICIES, CLUSTER_POLICIES, OVERRIDES, CLUSTER_OVERRIDES];

pub struct Stray {
    pub resource: Arc<Resource>,
    pub key: ObjectKey,
    pub why: String,
}

impl Registry {
    /// Of one namespace, or of everything if that is empty. It reads every object's key, so it belongs off the threads
    /// that serve.
    pub fn strays(&self, scope: &Scope, namespace: &str) -> Vec<Stray> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Outline {
            spec: Option<Box<Self>>,
            resource_selectors: Vec<ResourceSelector>,
        }
        let (catalog, mut strays) = (self.catalog(), Vec::new());
        for all in self.cache().everything().1 {
            let Some(resource) = catalog.stored(all.collection()) else { continue };
            let objects = all.range(Some(namespace).filter(|name| !name.is_empty()), None);
            let stray = |object: &Object, why| Stray { resource: resource.clone(), key: object.key.clone(), why };
            if SELECTING.contains(all.collection()) {
                for policy in objects {
                    let selectors = policy.parse::<Outline>().ok().and_then(|it| it.spec).unwrap_or_default();
                    let idle = self.idle_selectors(&policy.key.namespace, &selectors.resource_selectors);
                    strays.extend(idle.into_iter().map(|why| stray(policy, why)));
                }
            } else if scope::is_template(&all.collection().key("", "")) {
                let unclaimed = objects.filter(|object| self.is_unclaimed(scope, resource, object));
                strays.extend(unclaimed.map(|object| stray(object, UNCLAIMED.into())));
            }
        }
        strays.sort_by(|one, other| (&one.key.namespace, &one.key).cmp(&(&other.key.namespace, &other.key)));
        strays
    }

    pub fn is_unclaimed(&self, scope: &Scope, resource: &Resource, object: &Object) -> bool {
        let is_bound =
            || Identity::new(resource, &object.key).binding_keys().iter().any(|key| self.cache().get(key).is_some());
        if object.is_deleting() || !scope.admits(object) || is_bound() {
            return false;
        }
        let template = object.value_without_managers();
        claim::holder(&template).is_none() && scope::is_for_members(resource, &template)
    }

    /// What is wrong with each of a policy's selectors that matches nothing. One for a whole kind may well wait.
    pub fn idle_selectors(&self, home: &str, selectors: &[ResourceSelector]) -> Vec<String> {
        let catalog = self.catalog();
        let fault = |ResourceSelector { api_version, kind, namespace, name, label_selector }: &ResourceSelector| {
            let Some(resource) = catalog.by_kind(api_version, kind) else {
                return Some(format!("the hub does not serve {kind} in {api_version}"));
            };
            let (all, namespace) =
                (self.cache().snapshot(&resource.collection), if home.is_empty() { &**namespace } else { home });
            let mut near = all.range(Some(namespace).filter(|name| !name.is_empty()), None);
            if name.is_empty() {
                let labels = label_selector.as_ref()?;
                return (!near.any(|it| labels.matches(&it.meta.labels)))
                    .then(|| format!("no {kind} has these labels"));
            }
            let exists = match resource.namespaced && namespace.is_empty() {
                true => near.any(|it| *it.key.name == **name),
                false => all.get(&resource.collection.key(namespace, name)).is_some(),
            };
            (!exists).then(|| format!("there is no {kind} named {name:?}"))
        };
        let narrow = selectors.iter().enumerate().filter(|(_, selector)| !selector.is_everything());
        let faults = narrow.filter_map(|(index, selector)| Some((index, fault(selector)?)));
        faults.map(|(index, why)| format!("spec.resourceSelectors[{index}] matches nothing: {why}")).collect()
    }
}
