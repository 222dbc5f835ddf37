//! Runs the hub's own planners on what it holds now, for the dry runs that say what would leave a cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, Hold, Kept, Removal};
use flotilla_api::karmada::work::Work;
use flotilla_api::well_known::{cluster_of_namespace, execution_namespace};
use flotilla_client::{Client, collection_path, escape};
use flotilla_interpreter::Interpreter;
use flotilla_plan::removal::Verdict;
use flotilla_plan::world::World;
use flotilla_plan::{Clock, Config};
use flotilla_scheduler::Fleet;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::membership::CLUSTERS;

pub async fn list<T: DeserializeOwned>(hub: &Client, path: &str) -> Result<Vec<T>> {
    let what = path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let list = hub.download(path).await.with_context(|| format!("cannot list the hub's {what}"))?;
    #[derive(serde::Deserialize)]
    struct List<T> {
        items: Vec<T>,
    }
    Ok(serde_json::from_slice::<List<T>>(&list).with_context(|| format!("one of the hub's {what} is malformed"))?.items)
}

pub async fn clusters(hub: &Client) -> Result<Vec<Cluster>> {
    list(hub, CLUSTERS).await
}

/// Those of one cluster, or of all.
pub async fn works(hub: &Client, cluster: Option<&str>, selector: &str) -> Result<Vec<Work>> {
    let path =
        collection_path("work.karmada.io/v1alpha1", "works", &cluster.map(execution_namespace).unwrap_or_default());
    list(hub, &format!("{path}?labelSelector={}", escape(selector))).await
}

pub async fn bindings(hub: &Client) -> Result<Vec<ResourceBinding>> {
    let path = |plural| collection_path("work.karmada.io/v1alpha2", plural, "");
    let mut all: Vec<ResourceBinding> = list(hub, &path("resourcebindings")).await?;
    all.extend(list(hub, &path("clusterresourcebindings")).await?);
    all.retain(|binding| binding.metadata.deletion_timestamp.is_none());
    Ok(all)
}

/// The hub's flags cannot be read from here, so it has the default ones.
pub fn world(fleet: Fleet, works: Vec<Work>) -> World {
    let interpreter = Interpreter::default();
    let vitals = Arc::new(move |manifest: &_, status: &_| interpreter.vitals(manifest, status));
    let mut world = World::new(fleet, Config::default(), Clock::new(Timestamp::now(), Timestamp::UNIX_EPOCH), vitals);
    for work in works {
        if let Some(cluster) = cluster_of_namespace(&work.metadata.namespace.clone()) {
            world.set_work(cluster, &work.metadata.name.clone(), Some(work));
        }
    }
    world
}

/// The bindings that have a copy in a cluster, or are to.
pub async fn bindings_in(hub: &Client, world: &mut World, cluster: &str) -> Result<Vec<ResourceBinding>> {
    let mut all = bindings(hub).await?;
    all.iter().for_each(|binding| world.fleet.groups.note_binding(binding));
    all.retain(|binding| {
        binding.spec.targets().contains(cluster) || world.work(cluster, &work_name(binding)).is_some()
    });
    Ok(all)
}

pub fn work_name(binding: &ResourceBinding) -> String {
    Identity::of(&binding.spec.resource).work_name()
}

/// What would become of a copy, to follow its name. `binding` is as it would be by then.
pub fn would(verdict: &Verdict, binding: &ResourceBinding) -> String {
    let targets = Vec::from_iter(binding.spec.clusters.iter().map(|target| target.name.as_str())).join(", ");
    match verdict {
        Verdict::Stay => "would stay".into(),
        Verdict::Remove(Removal { fate: Fate::Release, .. }) => "would be left running, unmanaged".into(),
        Verdict::Remove(Removal { fate: Fate::DeleteAndAwait, .. }) => {
            format!("would be deleted, and then start in {targets}")
        }
        Verdict::Remove(_) if targets.is_empty() => "would be deleted once nothing there uses it".into(),
        Verdict::Remove(_) => format!("would be deleted once it is healthy in {targets}"),
        Verdict::Keep(Kept { hold: Hold::Volume, .. }) => "would be left behind, with its data".into(),
        Verdict::Keep(Kept { hold: Hold::Brake | Hold::Restored, message, .. }) => {
            format!("would be held for `flotilla approve`: {message}")
        }
        Verdict::Keep(Kept { message, .. }) => format!("would stay: {message}"),
    }
}
