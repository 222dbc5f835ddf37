//! What would become of each copy, if the hub went on from a [`World`] and every new copy became healthy.

use std::collections::BTreeMap;
use std::time::Duration;

use flotilla_api::condition::Condition;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{ResourceBinding, TargetCluster};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Standing, USED_BY_RELEASED};
use flotilla_api::karmada::work::{APPLIED, AT_LEAST, FLOOR, Health, ManifestStatus, SHARE, Work};
use flotilla_scheduler::why_skipped;

use crate::MemberCopy;
use crate::brake::{Brake, Case};
use crate::moves::{self, Memo};
use crate::removal::Verdict;
use crate::world::World;

/// Each is by the name of the template's Works.
pub struct Forecast {
    /// For the bindings that the scheduler looks after.
    pub moves: BTreeMap<String, moves::Plan>,
    /// Then by cluster, for the copies that are there now.
    pub verdicts: BTreeMap<String, BTreeMap<String, Verdict>>,
}

/// Changes `bindings` as the hub would. Works that are not theirs stay as they are, and keep what they use.
pub fn forecast(mut world: World, bindings: &mut [ResourceBinding]) -> Forecast {
    let name = |binding: &ResourceBinding| Identity::of(&binding.spec.resource).work_name();
    bindings.iter().for_each(|binding| world.fleet.groups.note_binding(binding));
    let mut moves = BTreeMap::new();
    for binding in bindings.iter_mut().filter(|binding| why_skipped(binding).is_none()) {
        moves.insert(name(binding), world.schedule(binding));
        world.fleet.groups.note_binding(binding);
    }
    follow_users(bindings);
    let before = world.clone();
    for binding in bindings.iter() {
        send(&mut world, binding);
    }

    let mut verdicts = BTreeMap::<String, BTreeMap<String, Verdict>>::new();
    // What leaves may free what it used.
    loop {
        let mut has_changed = false;
        for binding in bindings.iter() {
            let name = name(binding);
            for (cluster, verdict) in world.removals(&name, Some(binding), None).verdicts {
                if let Verdict::Remove(removal) = verdict {
                    remove(&mut world, &cluster, &name, removal.fate);
                    has_changed = true;
                }
                if before.work(&cluster, &name).is_some() {
                    verdicts.entry(name.clone()).or_default().insert(cluster, verdict);
                }
            }
        }
        if !has_changed {
            break;
        }
    }
    apply_brake(&before, &mut verdicts);
    Forecast { moves, verdicts }
}

/// A dependency is required wherever its workloads are to be.
fn follow_users(bindings: &mut [ResourceBinding]) {
    let key = |binding: &ResourceBinding| (binding.metadata.namespace.clone(), binding.metadata.name.clone());
    let placed: BTreeMap<_, _> = bindings.iter().map(|binding| (key(binding), binding.spec.clusters.clone())).collect();
    for user in bindings.iter_mut().flat_map(|binding| &mut binding.spec.required_by) {
        if let Some(clusters) = placed.get(&(user.namespace.clone(), user.name.clone())) {
            user.clusters = clusters.iter().map(|it| TargetCluster { name: it.name.clone(), replicas: 0 }).collect();
        }
    }
}

/// Gives a healthy copy to each cluster that is to take over.
fn send(world: &mut World, binding: &ResourceBinding) {
    let (name, floors) = (Identity::of(&binding.spec.resource).work_name(), Memo::of(binding).floors);
    let copies = world.copies(&name);
    let Some(model) = copies.keys().find_map(|cluster| world.work(cluster, &name)).cloned() else { return };
    for target in &binding.spec.clusters {
        let is_unchanged = |copy: &MemberCopy| copy.share.unwrap_or(target.replicas) >= target.replicas;
        if copies.get(&target.name).is_some_and(is_unchanged) && !floors.contains_key(&target.name) {
            continue;
        }
        let mut work = Work { status: Default::default(), ..model.clone() };
        work.metadata.deletion_timestamp = None;
        work.metadata.annotations.entry(SHARE.into()).and_modify(|share| *share = target.replicas.to_string());
        work.metadata.annotations.extend(floors.get(&target.name).map(|floor| (FLOOR.into(), floor.to_string())));
        for manifest in &mut work.spec.workload.manifests {
            manifest.unset(&["metadata", "annotations", AT_LEAST]);
        }
        work.status.conditions.push(Condition::new(APPLIED, true, "", ""));
        work.status.manifest_statuses.push(ManifestStatus { health: Some(Health::Healthy), ..Default::default() });
        world.set_work(&target.name, &name, Some(work));
    }
}

fn remove(world: &mut World, cluster: &str, name: &str, fate: Fate) {
    for used in if fate == Fate::Release { world.needed_by(cluster, name) } else { Vec::new() } {
        let mut work = world.work(cluster, &used).cloned();
        work.iter_mut().for_each(|work| drop(work.metadata.annotations.insert(USED_BY_RELEASED.into(), name.into())));
        world.set_work(cluster, &used, work);
    }
    world.set_work(cluster, name, None);
}

/// The first round counts them all, and the second hears the answer.
fn apply_brake(world: &World, verdicts: &mut BTreeMap<String, BTreeMap<String, Verdict>>) {
    let (mut brake, sizes) = (Brake::new(world.config.brake), world.sizes());
    for uptime in [Duration::ZERO, crate::brake::SETTLE] {
        for (work, verdicts) in verdicts.iter_mut() {
            let copies = world.copies(work);
            for (cluster, verdict) in verdicts {
                let standing = world.fleet.get(cluster).map_or_else(Standing::default, |it| it.standing().clone());
                let case =
                    Case { cluster, work, copy: &copies[cluster], standing: &standing, verdict: verdict.clone() };
                let size = sizes.get(cluster).copied().unwrap_or_default();
                if let Some(judged) = brake.judge(case, size, (world.clock.now, uptime)).filter(|_| !uptime.is_zero()) {
                    *verdict = judged;
                }
            }
        }
    }
}
