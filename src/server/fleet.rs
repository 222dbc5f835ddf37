//! Runs an agent in this process for each push-mode Cluster, and starts it anew when the way to its member changes.
//!
//! A new leader starts them one by one, as fast as the process keeps up. Each begins by reading all that its member
//! holds, and a whole fleet doing so at once would starve the health checks until sound members looked dead.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use flotilla_agent::estimator::Estimators;
use flotilla_agent::{self as agent, Agent};
use flotilla_api::error::ApiError;
use flotilla_api::karmada::cluster::{Cluster, SyncMode};
use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::well_known::{CLUSTERS, SECRETS, WORKS, cluster_of_namespace, execution_namespace};
use flotilla_api::{condition, digest};
use flotilla_client::{agent_client, member_digest};
use flotilla_controllers::{Context, WORKERS};
use flotilla_queue::Queue;
use flotilla_store::Change;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::in_process::InProcess;
use super::open_files;

/// Between two starts. A sleep ends only after the tasks that are ready have run, so a busy process sleeps longer.
const PACE: Duration = Duration::from_millis(1);

struct Fleet {
    context: Arc<Context>,
    estimators: Arc<Estimators>,
    /// The names of Clusters.
    queue: Queue<Arc<str>>,
    /// The Clusters that were there at `began`, and have not been queued yet.
    unstarted: Mutex<BTreeSet<Arc<str>>>,
    began: Revision,
    agents: Mutex<HashMap<Arc<str>, Running>>,
    secrets: Mutex<Secrets>,
}

/// Which Secret each Cluster names, and the other way round.
#[derive(Default)]
struct Secrets {
    by_cluster: HashMap<Arc<str>, ObjectKey>,
    readers: BTreeSet<(ObjectKey, Arc<str>)>,
}

struct Running {
    /// The digest of everything that went into its client.
    connection: String,
    works: Queue<Arc<str>>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(context: Arc<Context>, estimators: Arc<Estimators>) {
    let (began, unstarted) = (context.registry.cache().revision(), context.clusters.all());
    let fleet = Arc::new(Fleet {
        unstarted: Mutex::new(unstarted.keys().map(|cluster| cluster.name.clone()).collect()),
        began,
        context,
        estimators,
        queue: Queue::new("fleet"),
        agents: Mutex::default(),
        secrets: Mutex::default(),
    });
    let observing = fleet.clone();
    let _observer = fleet.context.registry.cache().observe_from(&[CLUSTERS], move |change| observing.notice(change));
    tokio::join!(fleet.start_in_turn(), fleet.queue.run(WORKERS, |name| fleet.reconcile(name)));
}

impl Fleet {
    fn notice(&self, change: &Change) {
        let key = change.key();
        if key.collection == WORKS && change.new.is_some() && !change.is_only_status() {
            let Some(cluster) = cluster_of_namespace(&key.namespace) else { return };
            if let Some(agent) = self.agents.lock().get(cluster) {
                agent.works.add(key.name.clone());
            } else if change.revision > self.began {
                // A member that has something new to get does not wait its turn.
                self.unstarted.lock().take(cluster).into_iter().for_each(|cluster| self.queue.add(cluster));
            }
        } else if key.collection == CLUSTERS && !change.is_only_status() {
            if change.old.is_some() || !self.unstarted.lock().contains(&key.name) {
                self.queue.add(key.name.clone());
            }
        } else if key.collection == SECRETS {
            self.secrets.lock().readers_of(key).for_each(|cluster| self.queue.add(cluster.clone()));
        }
    }

    async fn start_in_turn(&self) {
        let next = || self.unstarted.lock().pop_first();
        while let Some(cluster) = next() {
            self.queue.add(cluster);
            tokio::time::sleep(PACE).await;
        }
    }

    async fn reconcile(&self, name: Arc<str>) -> Result<(), ApiError> {
        let registry = &self.context.registry;
        let object = registry.cache().get(&CLUSTERS.key("", &name));
        let found = object.and_then(|object| Some((object.parse::<Cluster>().ok()?, object)));
        let Some((cluster, object)) = found.filter(|(cluster, _)| cluster.spec.sync_mode == SyncMode::Push) else {
            self.secrets.lock().set(&name, None);
            self.agents.lock().remove(&name);
            return Ok(());
        };
        let Err(error) = self.connect(&name, &cluster) else { return Ok(()) };
        let mut status = cluster.status;
        condition::set(&mut status.conditions, agent::not_ready(&error));
        registry.set_status(&object, json!(status)).await.map(drop)
    }

    fn connect(&self, name: &Arc<str>, cluster: &Cluster) -> Result<(), ApiError> {
        let Context { registry, interpreter, .. } = &*self.context;
        let (cache, spec) = (registry.cache(), &cluster.spec);
        let secret_key = spec.secret_ref.as_ref().map(|secret| SECRETS.key(&secret.namespace, &secret.name));
        // Noted before the Secret is read, so that no change to it is missed.
        self.secrets.lock().set(name, secret_key.clone());
        let secret = secret_key.and_then(|key| cache.get(&key)).map(|secret| secret.value()).unwrap_or_default();
        let connection = digest::of(&(&cluster.metadata.uid, member_digest(spec, &secret)));
        if self.agents.lock().get(name).is_some_and(|agent| agent.connection == connection) {
            return Ok(());
        }
        self.agents.lock().remove(name);
        let client = agent_client(spec, &secret)?;
        let hub = InProcess::new(self.context.clone(), name)?;
        let works = Queue::new("agent");
        let agent =
            Agent::new(hub, client.clone(), interpreter.clone(), self.estimators.follow(name, client), works.clone())
                .with_thresholds(self.context.config.health.thresholds);
        let task = AbortOnDropHandle::new(tokio::spawn(agent.run()));
        self.agents.lock().insert(name.clone(), Running { connection, works: works.clone(), _task: task });
        open_files::check(self.agents.lock().len());
        // After the agent is listed, so that each Work is in this snapshot or is noticed.
        cache
            .snapshot(&WORKS)
            .range(Some(&execution_namespace(name)), None)
            .for_each(|work| works.add(work.key.name.clone()));
        Ok(())
    }
}

impl Secrets {
    fn set(&mut self, cluster: &Arc<str>, secret: Option<ObjectKey>) {
        if let Some(old) = self.by_cluster.remove(cluster) {
            self.readers.remove(&(old, cluster.clone()));
        }
        if let Some(new) = secret {
            self.by_cluster.insert(cluster.clone(), new.clone());
            self.readers.insert((new, cluster.clone()));
        }
    }

    fn readers_of(&self, secret: &ObjectKey) -> impl Iterator<Item = &Arc<str>> {
        let from_it_on = self.readers.range((secret.clone(), Arc::from(""))..);
        from_it_on.take_while(move |(key, _)| key == secret).map(|(_, cluster)| cluster)
    }
}
