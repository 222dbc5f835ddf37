//! What one cluster's Work carries: the template, with its share of the replicas, its overrides, and marks that lead back here.

use std::collections::BTreeMap;

use flotilla_api::defaults::written;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::dependencies::Need;
use flotilla_api::karmada::placement::ReplicaSchedulingType;
use flotilla_api::karmada::policy::{ConflictResolution, VolumePolicy};
use flotilla_api::karmada::work::{SHARE, binding_marks};
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{CONFLICT_RESOLUTION, TEMPLATE_GENERATION, TEMPLATE_UID};
use flotilla_interpreter::{Interpreter, Share};
use serde_json::Value;

use super::stop::{HoldReason, Stop};
use crate::overrides::Near;
use crate::works::{Terms, Wanted};

const WHEN_SCALED: [&str; 3] = ["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"];

/// What a binding's Works are rendered from.
pub struct Source {
    /// The template's, without what belongs to the hub.
    pub content: Value,
    pub overrides: Near,
    pub needs: Vec<Need>,
    /// Its number in a staged rollout.
    pub revision: Option<i64>,
}

pub async fn render(
    interpreter: &Interpreter,
    (key, binding): (&ObjectKey, &ResourceBinding),
    Source { content, overrides, .. }: &Source,
    member: &Cluster,
) -> Result<Wanted, Stop> {
    let (spec, cluster, mut manifest) = (&binding.spec, member.metadata.name.as_str(), content.clone());
    // Replicas that are moving out stay until those that replace them are healthy.
    let lingering = spec.lingering().find(|task| task.from_cluster == cluster).and_then(|task| task.replicas);
    let target = spec.clusters.iter().find(|target| target.name == cluster).filter(|_| spec.is_workload());
    let share = target.map(|target| target.replicas.max(lingering.unwrap_or(0)));
    if let Some(replicas) = share {
        let scheduling = spec.placement.as_ref().and_then(|placement| placement.replica_scheduling.as_ref());
        let divided =
            scheduling.is_some_and(|scheduling| scheduling.replica_scheduling_type == ReplicaSchedulingType::Divided);
        interpreter.revise_replicas(&mut manifest, Share { cluster, replicas, all: &spec.clusters, divided }).await?;
        // A member cannot tell replicas that move away from replicas that are no longer wanted.
        if divided && spec.volume_policy == VolumePolicy::LeaveBehind && manifest.at(&WHEN_SCALED) == "Delete" {
            manifest.set(&WHEN_SCALED, "Retain");
        }
    }
    let applied = overrides
        .apply(member, &mut manifest)
        .await
        .map_err(|why| Stop::held(HoldReason::ApplyOverridePolicyFailed, why))?;
    if !overrides.policies().is_empty() {
        written::note_overrides(content, &mut manifest);
    }
    // An override or a script may have replaced all the annotations.
    manifest.set(&["metadata", "annotations", TEMPLATE_GENERATION], content.annotation(TEMPLATE_GENERATION));

    let mut labels = binding.metadata.labels.clone();
    labels.retain(|label, _| label.ends_with(".karmada.io/permanent-id"));
    let mut annotations = binding_marks(key);
    // The template's own word on conflicts beats all that the policy says of them.
    let adopts_if_identical = spec.adopt_if_identical && manifest.annotation(CONFLICT_RESOLUTION) != Some("abort");
    let resolution = match manifest.annotation(CONFLICT_RESOLUTION) {
        Some(own @ ("overwrite" | "abort")) => own,
        _ if spec.conflict_resolution == ConflictResolution::Overwrite => "overwrite",
        _ => "abort",
    };
    annotations.insert(CONFLICT_RESOLUTION.into(), resolution.into());
    let claim = binding.metadata.annotations.iter().filter(|(key, _)| key.contains("propagationpolicy.karmada.io/"));
    mark(&mut manifest, "labels", spec.preserved_state(cluster).chain(&labels));
    mark(&mut manifest, "annotations", annotations.iter().chain(claim));
    manifest.set(&["metadata", "annotations", TEMPLATE_UID], &*spec.resource.uid);
    Ok(Wanted {
        manifest,
        labels,
        annotations: annotations
            .into_iter()
            .map(|(key, value)| (key, Some(value)))
            .chain(applied)
            .chain([(SHARE.into(), share.map(|share| share.to_string()))])
            .collect::<BTreeMap<_, _>>(),
        terms: Terms::of(spec, cluster),
        adopts_if_identical,
    })
}

fn mark<'a>(manifest: &mut Value, section: &str, marks: impl IntoIterator<Item = (&'a String, &'a String)>) {
    for (key, value) in marks {
        manifest.set(&["metadata", section, key], value.as_str());
    }
}
