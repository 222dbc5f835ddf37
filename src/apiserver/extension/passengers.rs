//! Tells the extensions that are only on their way to the members from those that are meant for the hub.
//!
//! Only cluster-scoped objects have a say, so nobody with rights in a namespace can turn one of the hub's webhooks off.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::policy::{PropagationPolicy, ResourceSelector};
use flotilla_api::resource::group_and_version;
use flotilla_api::well_known::{CLUSTER_BINDINGS, CLUSTER_POLICIES, SYSTEM_LABEL};
use flotilla_store::{Cache, Mirror};
use serde_json::{Value, json};

/// On a webhook configuration or an APIService, `true` or `false` settles it.
pub(super) const ACTS_ON_HUB: &str = "flotilla.io/acts-on-hub";
const GROUPS: [&str; 2] = ["admissionregistration.k8s.io", "apiregistration.k8s.io"];

pub(super) struct Passengers {
    selectors: Mirror<Vec<ResourceSelector>>,
    /// The UIDs of the templates. A binding outlasts its policy, and so do the copies.
    bound: Mirror<String>,
}

/// What of an extension acts on the hub.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Whole,
    /// A Service is the member's own, while a URL means the same everywhere.
    OnlyUrls,
    Nothing,
}

impl Passengers {
    pub fn new(cache: &Cache) -> Self {
        let is_ours = |api_version: &str| GROUPS.contains(&group_and_version(api_version).0);
        let selectors = Mirror::new(cache, &[CLUSTER_POLICIES], move |policy| {
            let mut selectors = policy.parse::<PropagationPolicy>().ok()?.spec.resource_selectors;
            selectors.retain(|selector| is_ours(&selector.api_version));
            Some(selectors).filter(|all| !all.is_empty())
        });
        let bound = Mirror::new(cache, &[CLUSTER_BINDINGS], move |binding| {
            let template = binding.parse_without_status::<ResourceBinding>().ok()?.spec.resource;
            is_ours(&template.api_version).then_some(template.uid)
        });
        Self { selectors, bound }
    }

    /// It needs only the [`head`] of the object.
    pub fn role(&self, object: &Value) -> Role {
        let selects =
            |selector: &ResourceSelector| object["kind"] == selector.kind && selector.closeness(object).is_some();
        let is_selected = || self.selectors.all().values().any(|all| all.iter().any(selects));
        let is_bound = || self.bound.all().values().any(|uid| object["metadata"]["uid"] == **uid);
        match object.annotation(ACTS_ON_HUB) {
            Some("false") => Role::Nothing,
            None if object.label(SYSTEM_LABEL) != Some("true") && (is_selected() || is_bound()) => Role::OnlyUrls,
            _ => Role::Whole,
        }
    }
}

pub(super) fn head(object: &Value) -> Value {
    let mut head = json!({"kind": object["kind"]});
    for field in [&["name"][..], &["uid"], &["labels"], &["annotations", ACTS_ON_HUB]] {
        let path = [&["metadata"], field].concat();
        head.set(&path, object.at(&path).clone());
    }
    head
}
