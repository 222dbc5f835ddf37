//! Finds what is waiting, held or left behind: in the marks of Works, the conditions of bindings, and the members.

pub mod members;

use std::fmt;

use anyhow::{Result, ensure};
use flotilla_api::condition;
use flotilla_api::karmada::binding::{ResourceBinding, SCHEDULED};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::eviction::{BLOCKED, LEFT_RUNNING};
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::removal::{Hold, KEPT, Reason, Standing};
use flotilla_api::karmada::work::{Work, binding_in};
use flotilla_api::well_known::cluster_of_namespace;
use flotilla_client::Client;
use flotilla_plan::moves::VOLUME_BOUND;
use futures::StreamExt;
use serde::Serialize;
use serde_json::Value;

use crate::forecast::removals::{bindings, clusters, works};
use crate::text::{table, title};

const MEMBERS_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub namespace: Option<&'a str>,
    /// All, if it is empty.
    pub clusters: &'a [String],
    /// A restored cluster is searched in any case.
    pub unknown: bool,
}

#[derive(Serialize)]
pub struct Survey {
    pub removals: Vec<Entry>,
    /// Why some members could not be asked.
    pub unread: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub state: String,
    pub cluster: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub reason: String,
    pub message: String,
    pub released_by: String,
    #[serde(skip)]
    pub source: Source,
}

pub enum Source {
    Work(Box<Work>),
    /// Its move has not begun, or its copy was left running.
    Binding(Box<ResourceBinding>),
    /// Only the member has it, at this path of the hub's proxy.
    Member {
        path: String,
        object: Value,
    },
}

impl Survey {
    pub async fn take(hub: &Client, scope: Scope<'_>) -> Result<Self> {
        let mut joined = clusters(hub).await?;
        for asked in scope.clusters {
            let is_joined = joined.iter().any(|cluster| cluster.metadata.name == *asked);
            ensure!(is_joined, "no cluster is joined as {asked}: see `kubectl get clusters`");
        }
        let is_asked = |name: &String| scope.clusters.is_empty() || scope.clusters.contains(name);
        joined.retain(|cluster| is_asked(&cluster.metadata.name));
        let mut removals = Vec::from_iter(works(hub, None, KEPT).await?.into_iter().filter_map(Entry::of_work));
        removals.extend(bindings(hub).await?.into_iter().filter_map(Entry::of_binding));
        removals.retain(|entry| entry.cluster.split(',').any(|name| is_asked(&name.into())));

        let search = async |cluster: &Cluster| {
            let found = members::search(hub, cluster, scope.unknown || Standing::of(cluster).is_restored).await;
            found.map_err(|error| format!("{} was not searched: {error:#}", cluster.metadata.name))
        };
        let mut unread = Vec::new();
        for found in futures::stream::iter(&joined).map(search).buffered(MEMBERS_AT_ONCE).collect::<Vec<_>>().await {
            match found {
                Ok(found) => removals.extend(found),
                Err(why) => unread.push(why),
            }
        }
        removals.retain(|entry| scope.namespace.is_none_or(|asked| asked == entry.namespace));
        removals.sort_by_cached_key(|entry| (entry.state.clone(), entry.cluster.clone(), entry.title()));
        Ok(Self { removals, unread })
    }
}

impl Entry {
    pub fn new(state: &str, cluster: &str, object: Identity, source: Source) -> Self {
        let (kind, namespace, name) = (object.kind.into(), object.namespace.into(), object.name.into());
        let (reason, message, released_by) = Default::default();
        Self {
            state: state.into(),
            cluster: cluster.into(),
            kind,
            namespace,
            name,
            reason,
            message,
            released_by,
            source,
        }
    }

    pub fn title(&self) -> String {
        title(&self.kind, &self.namespace, &self.name)
    }

    /// What `flotilla prune` knows it by.
    pub fn handle(&self) -> String {
        match &self.source {
            Source::Work(work) => {
                binding_in(&work.metadata.annotations).map_or(self.name.clone(), |it| it.name.to_string())
            }
            Source::Binding(binding) => binding.metadata.name.clone(),
            Source::Member { .. } => self.name.clone(),
        }
    }

    pub fn prune_command(&self) -> String {
        let scope = if self.namespace.is_empty() { "-A".into() } else { format!("-n {}", self.namespace) };
        format!("flotilla prune {scope} -C {} {}", self.cluster, self.handle())
    }

    /// Why it is to leave, and since when, if its Work says.
    pub fn kept(&self) -> Option<(Reason, String)> {
        let Source::Work(work) = &self.source else { return None };
        work.kept().map(|kept| (kept.reason, kept.since))
    }

    fn of_work(work: Work) -> Option<Self> {
        let (kept, cluster) = (work.kept()?, cluster_of_namespace(&work.metadata.namespace)?);
        let (object, source) = (Identity::of_manifest(work.manifest()), Source::Work(Box::new(work.clone())));
        let entry = Self::new(&kept.hold.state().to_string(), cluster, object, source);
        let released_by = match kept.hold {
            Hold::Replacement => "a healthy replacement".into(),
            Hold::ReplacementUnhealthy => format!("a healthy replacement, or {}", entry.prune_command()),
            Hold::Traffic => format!("the end of its requests, the hub's time limit, or {}", entry.prune_command()),
            Hold::InUse if object.is_volume() => "its user's leaving".into(),
            Hold::InUse => format!("its user's leaving, or {}", entry.prune_command()),
            Hold::Orphaned => format!("a policy, or {}", entry.prune_command()),
            Hold::Rebinding => "a new binding, within seconds".into(),
            Hold::Brake => format!("undoing the edit, or flotilla approve {cluster}"),
            Hold::Restored => format!("flotilla approve {cluster}"),
            Hold::Suppressed | Hold::Volume => entry.prune_command(),
        };
        Some(Self { reason: kept.reason.to_string(), message: kept.message, released_by, ..entry })
    }

    fn of_binding(binding: ResourceBinding) -> Option<Self> {
        let (spec, conditions) = (&binding.spec, &binding.status.conditions);
        let pinned = condition::find(conditions, SCHEDULED).filter(|scheduled| scheduled.reason == VOLUME_BOUND);
        let blocked = condition::find(conditions, BLOCKED).filter(|blocked| blocked.reason != "ReplacementUnhealthy");
        let why = blocked.or(pinned)?;
        let leaving = Vec::from_iter(spec.graceful_eviction_tasks.iter().map(|task| task.from_cluster.as_str()));
        let placed = || Vec::from_iter(spec.clusters.iter().map(|target| target.name.as_str()));
        let clusters = if leaving.is_empty() { placed() } else { leaving }.join(",");
        let source = Source::Binding(Box::new(binding.clone()));
        let released_by = match &*why.reason {
            VOLUME_BOUND => "volumePolicy: LeaveBehind",
            LEFT_RUNNING => "flotilla prune, or joining the cluster again",
            "NoReplacement" => "another cluster that is fit",
            "StateMissing" => "a status that has the state",
            _ => "the member's return",
        };
        let entry = Self::new("Blocked", &clusters, Identity::of(&spec.resource), source);
        Some(Self {
            reason: why.reason.clone(),
            message: why.message.clone(),
            released_by: released_by.into(),
            ..entry
        })
    }
}

pub fn entries<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> String {
    let row =
        |it: &Entry| [&it.state, &it.cluster, &it.title(), &it.reason, &it.message, &it.released_by].map(String::clone);
    table(["STATE", "CLUSTER", "COPY", "REASON", "KEPT-BECAUSE", "RELEASED-BY"], entries.into_iter().map(row))
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.removals[..] {
            [] => writeln!(f, "Nothing is waiting, held or left behind."),
            all => f.write_str(&entries(all)),
        }
    }
}
