//! Joins Cluster API's clusters as they become ready.
//!
//! It only ever adds. A member that is joined is left as it is, one that a person has unjoined stays out, and a cluster
//! that goes from the management cluster stays joined.

mod kubeconfig;
mod records;
mod source;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use flotilla_api::json::Json;
use flotilla_client::{Client, Config};
use futures::{StreamExt, stream};
use serde_json::Value;

use self::records::Records;
pub use self::source::Source;
use crate::join::{self, Request};
use crate::membership::{self, Member};
use crate::remark::Tell;

const AT_ONCE: usize = 8;
const CONNECT_LIMIT: Duration = Duration::from_secs(15);
const JOIN_LIMIT: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_secs(5);
const LAST_RETRY: Duration = Duration::from_secs(300);

pub struct Joiner<'a> {
    source: Source,
    /// For every cluster, but for its name.
    template: Request<'a>,
    /// The keys of the labels that a Cluster takes over from Cluster API's.
    copied_labels: &'a [String],
    /// By the UID of Cluster API's object.
    retries: HashMap<String, Retry>,
}

struct Retry {
    due: Instant,
    pause: Duration,
    error: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    NotReady,
    Joined(String),
    WouldJoin(String),
    /// It is joined, and Cluster API is deleting it.
    Doomed(String),
    Unjoined,
    Failed(String),
}

/// By `NAMESPACE/NAME` in the management cluster.
pub type States = BTreeMap<String, State>;

impl<'a> Joiner<'a> {
    pub fn new(source: Source, template: Request<'a>, copied_labels: &'a [String]) -> Self {
        Self { source, template, copied_labels, retries: HashMap::new() }
    }

    /// Joins what is ready now. One cluster's failure holds up no other.
    pub async fn pass(&mut self, config: &Config, tell: Tell) -> Result<States> {
        let (hub, clusters) = (Client::new(config.clone())?, self.source.clusters().await?);
        let joined = membership::clusters(&hub, &config.cluster_url, None).await?;
        let names: HashMap<_, _> = joined.iter().map(|it| (it.text(&["spec", "id"]), it.name())).collect();
        let records = Records::read(&hub).await?;
        let state_of = |id: &str, cluster: &Value| match names.get(id) {
            Some(name) if source::is_deleting(cluster) => State::Doomed((*name).into()),
            Some(name) => State::Joined((*name).into()),
            None => State::Unjoined,
        };

        let (known, mut states, mut due) = (records.by_source(), States::new(), Vec::new());
        for cluster in &clusters {
            let retry = self.retries.get(uid(cluster)).filter(|retry| Instant::now() < retry.due);
            let state = match (known.get(uid(cluster)), retry) {
                (Some(id), _) => state_of(id, cluster),
                _ if !source::is_ready(cluster) => State::NotReady,
                (None, Some(retry)) => State::Failed(retry.error.clone()),
                (None, None) => {
                    due.push(cluster);
                    continue;
                }
            };
            states.insert(title(cluster), state);
        }

        let connect = async |cluster| (cluster, within(CONNECT_LIMIT, self.source.connect(cluster)).await);
        let mut reached: Vec<_> = stream::iter(due).map(connect).buffered(AT_ONCE).collect().await;
        // A join checks against what the hub has already, so two that clash must not run side by side.
        let (mut ids, mut taken) = (HashSet::new(), HashSet::new());
        for (cluster, member) in &mut reached {
            let id = member.as_ref().ok().map(|member| member.id.clone());
            let Some(id) = id.filter(|id| !names.contains_key(&**id) && !records.has(id)) else { continue };
            if !(ids.insert(id) && taken.insert(name(cluster))) {
                *member = Err(anyhow!("another Cluster has its name or its server: annotate it with {}", source::NAME));
            }
        }
        let admit = async |cluster: &Value, member: Result<Member>| {
            let member = member?;
            let id = member.id.clone();
            let state = match names.contains_key(&*id) || records.has(&id) {
                true => state_of(&id, cluster),
                false => within(JOIN_LIMIT, self.join(cluster, member, config, tell)).await?,
            };
            if !self.template.dry_run {
                records::write(&hub, &id, cluster).await?;
            }
            anyhow::Ok(state)
        };
        let admit = &admit;
        let admitted =
            reached.into_iter().map(|(cluster, member)| async move { (cluster, admit(cluster, member).await) });
        let admitted: Vec<_> = stream::iter(admitted).buffer_unordered(AT_ONCE).collect().await;

        for (cluster, outcome) in admitted {
            states.insert(title(cluster), outcome.unwrap_or_else(|error| self.put_off(cluster, &error)));
        }
        let listed: HashSet<_> = clusters.iter().map(uid).collect();
        self.retries.retain(|uid, _| listed.contains(&**uid));
        Ok(states)
    }

    async fn join(&self, cluster: &Value, member: Member, config: &Config, tell: Tell) -> Result<State> {
        let name = membership::cluster_name(name(cluster))
            .map_err(|rule| anyhow!("its name will not do: annotate it with {}, and {rule}", source::NAME))?;
        let copied = self.copied_labels.iter().filter_map(|key| Some((key.clone(), cluster.label(key)?.to_owned())));
        let labels = copied.chain(self.template.labels.clone()).collect();
        join::join(&Request { name: &name, labels, ..self.template }, config.clone(), member, tell).await?;
        Ok(if self.template.dry_run { State::WouldJoin(name) } else { State::Joined(name) })
    }

    fn put_off(&mut self, cluster: &Value, error: &anyhow::Error) -> State {
        let pause = self.retries.get(uid(cluster)).map_or(FIRST_RETRY, |last| LAST_RETRY.min(last.pause * 2));
        let error = format!("{error:#}");
        self.retries.insert(uid(cluster).into(), Retry { due: Instant::now() + pause, pause, error: error.clone() });
        State::Failed(error)
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.ok().with_context(|| format!("it took more than {} s", limit.as_secs()))?
}

fn name(cluster: &Value) -> &str {
    cluster.annotation(source::NAME).unwrap_or(cluster.name())
}

fn uid(cluster: &Value) -> &str {
    cluster.text(&["metadata", "uid"])
}

fn title(cluster: &Value) -> String {
    format!("{}/{}", cluster.namespace(), cluster.name())
}
