//! Holds back a new custom object's first division while its CRD is still on its way to members.
//!
//! Divided replicas stay where they are put, so the member that served the kind first would keep them all.

use std::time::Duration;

use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::placement::Strategy;
use flotilla_api::resource::Origin;
use flotilla_api::time;
use flotilla_scheduler::Fleet;

use crate::{Context, links};

/// After so long, the members that serve the kind are taken to be all that will.
const PATIENCE: Duration = Duration::from_secs(10);

/// How much longer to wait at most. A member that starts to serve the kind ends the wait by itself.
pub fn wait(context: &Context, fleet: &Fleet, binding: &ResourceBinding) -> Option<Duration> {
    let (spec, catalog) = (&binding.spec, context.registry.catalog());
    if !spec.clusters.is_empty() || matches!(spec.placement.as_ref()?.strategy(), Strategy::Duplicated) {
        return None;
    }
    let kind = catalog.by_kind(&spec.resource.api_version, &spec.resource.kind);
    let kind = kind.filter(|kind| kind.origin == Origin::Custom)?;
    let began = time::parse(binding.metadata.creation_timestamp.as_deref()?)?.max(context.leading_since);
    let left = PATIENCE.checked_sub(jiff::Timestamp::now().duration_since(began).unsigned_abs())?;
    let name = format!("{}.{}", kind.plural, kind.group);
    let crd = Identity { group: "apiextensions.k8s.io", kind: "CustomResourceDefinition", namespace: "", name: &name };
    let targets = links::binding(context.registry.cache(), crd).ok()?.parse::<ResourceBinding>().ok()?.spec.clusters;
    let mut members = targets.iter().filter_map(|target| fleet.get(&target.name));
    members.any(|member| !member.is_down() && !member.has_api(&kind.api_version, &kind.kind)).then_some(left)
}
