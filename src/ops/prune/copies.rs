//! Removes single copies that `flotilla removals` lists. The hub does so where it has a Work, and checks again first.

use anyhow::{Result, bail, ensure};
use flotilla_agent::without_marks;
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::eviction::LEFT_RUNNING;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Fate, KEPT, PRUNE, State};
use flotilla_api::karmada::work::Work;
use flotilla_client::{Client, MERGE_PATCH, object_path};
use serde_json::{Value, json};

use super::TRIES;
use crate::forecast::bindings;
use crate::removals::members::UNKNOWN;
use crate::removals::{Entry, Source};

/// What still waits for something is pruned only by name.
pub fn is_chosen(entry: &Entry, names: &[String], unknown: bool) -> bool {
    let is_named = names.contains(&entry.handle());
    match &entry.source {
        Source::Binding(_) => is_named && entry.reason == LEFT_RUNNING,
        _ if entry.state == UNKNOWN && !unknown => false,
        Source::Work(_) if entry.state != State::LeftBehind.to_string() => is_named,
        _ => is_named || names.is_empty(),
    }
}

/// What is done with it, which may be less than was asked for.
pub fn fate_of(entry: &Entry, asked: Fate) -> Fate {
    match &entry.source {
        Source::Binding(_) => Fate::Release,
        Source::Member { object, .. } if Identity::of_manifest(object).is_container() => Fate::Release,
        _ => asked,
    }
}

pub async fn remove(hub: &Client, entry: &Entry, fate: Fate) -> Result<()> {
    match &entry.source {
        Source::Work(work) => mark(hub, work, fate).await,
        Source::Binding(binding) => forget(hub, binding).await,
        Source::Member { path, object } if fate == Fate::Release => {
            Ok(hub.patch(path, MERGE_PATCH, &without_marks(object)).await.map(drop)?)
        }
        Source::Member { path, object } => {
            let seen =
                json!({"uid": object["metadata"]["uid"], "resourceVersion": object["metadata"]["resourceVersion"]});
            Ok(hub.delete(path, seen).await.map(drop)?)
        }
    }
}

async fn mark(hub: &Client, Work { metadata, .. }: &Work, fate: Fate) -> Result<()> {
    let path = object_path("work.karmada.io/v1alpha1", "works", &metadata.namespace, &metadata.name);
    edit(hub, &path, &metadata.uid, |now| {
        let is_as_shown = now.label(KEPT) == metadata.labels.get(KEPT).map(String::as_str);
        ensure!(is_as_shown, "it is wanted or used there again");
        Ok(json!({"metadata": {"annotations": {PRUNE: fate}}}))
    })
    .await
}

/// Its cluster has been unjoined, so all that is left of the copy is the task that keeps another from starting.
async fn forget(hub: &Client, binding: &ResourceBinding) -> Result<()> {
    edit(hub, &bindings::path(binding), &binding.metadata.uid, |now| {
        let mut tasks = now.items(&["spec", "gracefulEvictionTasks"]).to_vec();
        for task in tasks.iter_mut().filter(|task| task["reason"] == LEFT_RUNNING) {
            task.set(&["suppressDeletion"], false);
        }
        Ok(json!({"spec": {"gracefulEvictionTasks": tasks}}))
    })
    .await
}

async fn edit(hub: &Client, path: &str, uid: &str, patch: impl Fn(&Value) -> Result<Value>) -> Result<()> {
    for _ in 0..TRIES {
        let is_there = |now: &Value| now["metadata"]["uid"] == uid && now["metadata"]["deletionTimestamp"].is_null();
        let Some(now) = hub.find(path).await?.filter(is_there) else { return Ok(()) };
        let mut patch = patch(&now)?;
        patch.set(&["metadata", "resourceVersion"], now["metadata"]["resourceVersion"].clone());
        match hub.patch(path, MERGE_PATCH, &patch).await {
            Err(error) if error.is_conflict() => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
    bail!("it keeps changing: try again")
}
