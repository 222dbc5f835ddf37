//! What the dashboard knows of the hub: the clusters, and one small row for each binding, kept current by watches.
//!
//! While the hub is away the last known state stays, and so does the reason why it may be stale.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use flotilla_api::condition;
use flotilla_api::error::ApiError;
use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::{Cluster, READY};
use flotilla_api::well_known::CLUSTERS;
use flotilla_client::{Event, collection_path, within};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::Dashboard;
use super::row::Row;
use crate::forecast::{removals, surroundings};

const RETRY: Duration = Duration::from_secs(1);
/// A watch on a hub that hangs looks like a quiet one for minutes.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// A namespace and a name.
type Key = (String, String);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Clusters,
    Bindings,
    ClusterBindings,
}

#[derive(Default)]
pub struct Index {
    pub clusters: BTreeMap<String, Cluster>,
    /// By the key of their binding.
    pub rows: BTreeMap<Key, Row>,
    /// How many rows each cluster is in.
    pub load: HashMap<Box<str>, usize>,
    /// The last word on each source. None until its first list has ended.
    pub sources: BTreeMap<Source, Result<(), ApiError>>,
    /// For a user who may not list the clusters: those that are not ready.
    unlisted_away: Vec<String>,
    /// Why the hub missed the last heartbeat.
    pub silence: Option<ApiError>,
}

impl Source {
    /// Those that a dashboard of this namespace, or of all, follows.
    pub fn needed(namespace: &str) -> &'static [Self] {
        match namespace {
            "" => &[Self::Clusters, Self::Bindings, Self::ClusterBindings],
            _ => &[Self::Clusters, Self::Bindings],
        }
    }

    pub fn path(self, namespace: &str) -> String {
        match self {
            Self::Clusters => collection_path("cluster.karmada.io/v1alpha1", "clusters", ""),
            Self::Bindings => collection_path("work.karmada.io/v1alpha2", "resourcebindings", namespace),
            Self::ClusterBindings => collection_path("work.karmada.io/v1alpha2", "clusterresourcebindings", ""),
        }
    }
}

/// Never ends.
pub async fn keep_current(dashboard: &Dashboard) {
    let heartbeat = async {
        loop {
            let silence = within(HEARTBEAT, dashboard.client.get("/version")).await.err();
            let pause = if silence.is_some() { RETRY } else { HEARTBEAT };
            dashboard.index.write().silence = silence;
            note_unlisted(dashboard).await;
            sleep(pause).await;
        }
    };
    let sources = Source::needed(&dashboard.namespace).iter().map(|source| follow(dashboard, *source));
    tokio::join!(heartbeat, join_all(sources));
}

async fn note_unlisted(dashboard: &Dashboard) {
    if matches!(dashboard.index.read().sources.get(&Source::Clusters), Some(Ok(()))) || dashboard.namespace.is_empty() {
        return dashboard.index.write().unlisted_away.clear();
    }
    let path = surroundings(&dashboard.namespace, &CLUSTERS);
    if let Ok(Ok(clusters)) = timeout(HEARTBEAT, removals::list::<Cluster>(&dashboard.client, &path)).await {
        let away = clusters.into_iter().filter(|cluster| !condition::holds(&cluster.status.conditions, READY));
        dashboard.index.write().unlisted_away = away.map(|cluster| cluster.metadata.name).collect();
    }
}

async fn follow(dashboard: &Dashboard, source: Source) {
    let start = || dashboard.client.follow(&source.path(&dashboard.namespace));
    let (mut events, mut listed) = (start(), None);
    loop {
        match events.next().await {
            Event::Listing => listed = Some(HashSet::new()),
            Event::Present(json) => {
                let key = dashboard.index.write().take(source, &json, true);
                listed.iter_mut().for_each(|listed| listed.extend(key.clone()));
            }
            Event::Gone(json) => drop(dashboard.index.write().take(source, &json, false)),
            Event::Synced => dashboard.index.write().keep_only(source, &listed.take().unwrap_or_default()),
            Event::Failed(error) => {
                let before = dashboard.index.write().sources.insert(source, Err(error));
                // A watch resumes in silence. Only a new list says when the trouble is over.
                if before == Some(Ok(())) {
                    sleep(RETRY).await;
                    events = start();
                }
            }
        }
    }
}

impl Index {
    /// The clusters whose reports cannot be trusted to be current.
    pub fn away(&self) -> Vec<&str> {
        let away = self.clusters.iter().filter(|(_, cluster)| !condition::holds(&cluster.status.conditions, READY));
        away.map(|(name, _)| name).chain(&self.unlisted_away).map(String::as_str).collect()
    }

    fn take(&mut self, source: Source, json: &[u8], exists: bool) -> Option<Key> {
        let unreadable = |_: &serde_json::Error| tracing::warn!("the hub sent an object that cannot be read");
        if source == Source::Clusters {
            let cluster: Cluster = serde_json::from_slice(json).inspect_err(unreadable).ok()?;
            let name = cluster.metadata.name.clone();
            self.clusters.remove(&name);
            self.clusters.extend(exists.then(|| (name.clone(), cluster)));
            return Some((String::new(), name));
        }
        let binding: ResourceBinding = serde_json::from_slice(json).inspect_err(unreadable).ok()?;
        let key = (binding.metadata.namespace.clone(), binding.metadata.name.clone());
        self.set_row(&key, exists.then(|| Row::of(&binding)));
        Some(key)
    }

    fn keep_only(&mut self, source: Source, listed: &HashSet<Key>) {
        if source == Source::Clusters {
            self.clusters.retain(|name, _| listed.contains(&(String::new(), name.clone())));
        } else {
            let is_gone = |key: &&Key| key.0.is_empty() == (source == Source::ClusterBindings) && !listed.contains(key);
            let gone = Vec::from_iter(self.rows.keys().filter(is_gone).cloned());
            gone.iter().for_each(|key| self.set_row(key, None));
        }
        self.sources.insert(source, Ok(()));
    }

    fn set_row(&mut self, key: &Key, row: Option<Row>) {
        for cell in self.rows.remove(key).into_iter().flat_map(|old| old.cells) {
            self.load.entry(cell.cluster).and_modify(|count| *count -= 1);
        }
        if let Some(row) = row {
            row.cells.iter().for_each(|cell| *self.load.entry(cell.cluster.clone()).or_default() += 1);
            self.rows.insert(key.clone(), row);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_list_drops_only_what_its_own_source_has_lost() {
        let mut index = Index::default();
        let mut add = |source, namespace: &str, name: &str, cluster: &str| {
            let binding =
                json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"clusters": [{"name": cluster}]}});
            index.take(source, binding.to_string().as_bytes(), true).unwrap()
        };
        add(Source::Bindings, "shop", "moved", "east");
        add(Source::Bindings, "shop", "lost", "east");
        add(Source::ClusterBindings, "", "role", "east");
        let moved = add(Source::Bindings, "shop", "moved", "west");
        index.keep_only(Source::Bindings, &[moved].into());
        assert_eq!(Vec::from_iter(index.rows.keys().map(|key| &*key.1)), ["role", "moved"]);
        assert_eq!((index.load["east"], index.load["west"]), (1, 1));
    }
}
