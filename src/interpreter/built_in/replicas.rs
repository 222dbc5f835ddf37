//! How many replicas a built-in workload asks for, and how it is sized for one cluster.

use std::cmp::Reverse;

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ReplicaRequirements, TargetCluster};
use serde_json::Value;

use super::Kind;
use crate::{Replicas, Share};

const PARTITION: [&str; 4] = ["spec", "updateStrategy", "rollingUpdate", "partition"];

pub fn replicas(template: &Value) -> Option<Replicas> {
    let (kind, spec) = (Kind::of(template), &template["spec"]);
    let count = match kind {
        Kind::Deployment | Kind::ReplicaSet | Kind::StatefulSet => spec["replicas"].as_i64().unwrap_or(1),
        // No more pods run at once than there are completions.
        Kind::Job => spec["parallelism"].as_i64().unwrap_or(1).min(spec["completions"].as_i64().unwrap_or(i64::MAX)),
        Kind::Pod => 1,
        _ => return None,
    };
    let requirements = ReplicaRequirements::of_pod(template.at(kind.pod_spec()?), template.namespace());
    Some(Replicas {
        count: count.clamp(0, i32::MAX.into()) as i32,
        requirements: Some(requirements),
        components: Vec::new(),
    })
}

pub fn revise_replicas(manifest: &mut Value, share: Share) {
    match Kind::of(manifest) {
        Kind::Deployment | Kind::ReplicaSet => manifest.set(&["spec", "replicas"], share.replicas),
        Kind::StatefulSet => {
            manifest.set(&["spec", "replicas"], share.replicas);
            if let Some(whole) = manifest.at(&PARTITION).as_i64().filter(|_| share.divided) {
                manifest.set(&PARTITION, partition(whole, share));
            }
        }
        Kind::Job => {
            manifest.set(&["spec", "parallelism"], share.replicas);
            let total = manifest["spec"]["completions"].as_i64().filter(|_| share.divided);
            if let Some(completions) = total.and_then(|total| completions(total, share)) {
                manifest.set(&["spec", "completions"], completions);
            }
        }
        _ => {}
    }
}

/// A cluster's part of the pods that a partition holds back. They are counted as if the ordinals ran through the clusters
/// in the order of their names, so lowering it never raises any cluster's.
fn partition(whole: i64, share: Share) -> i64 {
    // It holds back every pod, also where an autoscaler or an override runs more than the share.
    if whole >= share.all.iter().map(|target| i64::from(target.replicas)).sum() {
        return whole;
    }
    let earlier = share.all.iter().filter(|target| *target.name < *share.cluster);
    (whole - earlier.map(|target| i64::from(target.replicas)).sum::<i64>()).clamp(0, share.replicas.max(0).into())
}

/// A cluster's part of a Job's completions, in proportion to its replicas. The largest remainders are rounded up, so
/// that the parts add up to `total`.
fn completions(total: i64, share: Share) -> Option<i64> {
    let whole: i64 = share.all.iter().map(|target| i64::from(target.replicas)).sum();
    if whole <= 0 {
        return None;
    }
    let scaled = |target: &TargetCluster| total.clamp(0, i32::MAX.into()) * i64::from(target.replicas);
    let left_over = total - share.all.iter().map(|target| scaled(target) / whole).sum::<i64>();
    let mut ranked: Vec<_> = share.all.iter().collect();
    ranked.sort_by_key(|target| (Reverse(scaled(target) % whole), &target.name));
    let rank = ranked.iter().position(|target| target.name == share.cluster)?;
    Some(scaled(ranked[rank]) / whole + i64::from((rank as i64) < left_over))
}
