//! Runs an agent in this process for each push-mode Cluster, and starts it anew when the way to its member changes.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use crate::agent::{self, Agent, Hub};
use crate::api::error::ApiError;
use crate::api::json::Json;
use crate::api::karmada::cluster::{Cluster, ClusterStatus};
use crate::api::karmada::work::WorkStatus;
use crate::api::key::ObjectKey;
use crate::api::object::Object;
use crate::api::well_known::{
    CLUSTERS, NAMESPACES, SECRETS, WORK_FINALIZER, WORKS, cluster_of_namespace, execution_namespace,
};
use crate::api::{condition, digest};
use crate::client::{member_client, member_digest};
use crate::controllers::{Context, WORKERS};
use crate::estimator::Estimators;
use crate::queue::Queue;
use crate::registry::Registry;
use crate::store::Change;

struct Fleet {
    context: Arc<Context>,
    estimators: Arc<Estimators>,
    /// The names of Clusters.
    queue: Queue<Arc<str>>,
    members: Mutex<HashMap<Arc<str>, Member>>,
}

struct Member {
    secret: Option<ObjectKey>,
    agent: Option<Running>,
}

struct Running {
    /// The digest of everything that went into its client.
    connection: String,
    works: Queue<Arc<str>>,
    _task: AbortOnDropHandle<()>,
}

pub async fn run(context: Arc<Context>, estimators: Arc<Estimators>) {
    let fleet = Arc::new(Fleet { context, estimators, queue: Queue::new("fleet"), members: Mutex::default() });
    let observing = fleet.clone();
    let _observer = fleet.context.registry.cache().observe(move |change| observing.notice(change));
    fleet.queue.run(WORKERS, |name| fleet.reconcile(name)).await;
}

impl Fleet {
    fn notice(&self, change: &Change) {
        let key = change.key();
        if key.collection == WORKS && change.new.is_some() && !change.is_only_status() {
            let members = self.members.lock();
            let agent = cluster_of_namespace(&key.namespace).and_then(|cluster| members.get(cluster)?.agent.as_ref());
            agent.into_iter().for_each(|agent| agent.works.add(key.name.clone()));
        } else if key.collection == CLUSTERS && !change.is_only_status() {
            self.queue.add(key.name.clone());
        } else if key.collection == SECRETS {
            let members = self.members.lock();
            members
                .iter()
                .filter(|(_, member)| member.secret.as_ref() == Some(key))
                .for_each(|(name, _)| self.queue.add(name.clone()));
        }
    }

    async fn reconcile(&self, name: Arc<str>) -> Result<(), ApiError> {
        let registry = &self.context.registry;
        let object = registry.cache().get(&CLUSTERS.key("", &name));
        let found = object.and_then(|object| Some((object.parse::<Cluster>().ok()?, object)));
        let Some((cluster, object)) = found.filter(|(cluster, _)| cluster.spec.sync_mode == "Push") else {
            self.members.lock().remove(&name);
            return Ok(());
        };
        let Err(error) = self.connect(&name, &cluster) else { return Ok(()) };
        let mut status = cluster.status;
        condition::set(&mut status.conditions, agent::not_ready(&error));
        registry.edit(&object, |new| new.set(&["status"], json!(status))).await.map(drop)
    }

    fn connect(&self, name: &Arc<str>, cluster: &Cluster) -> Result<(), ApiError> {
        let Context { registry, interpreter, .. } = &*self.context;
        let (cache, spec) = (registry.cache(), &cluster.spec);
        let secret_key = spec.secret_ref.as_ref().map(|secret| SECRETS.key(&secret.namespace, &secret.name));
        // Noted before the Secret is read, so that no change to it is missed.
        let before = self
            .members
            .lock()
            .entry(name.clone())
            .or_insert(Member { secret: None, agent: None })
            .note(secret_key.clone());
        let secret = secret_key.and_then(|key| cache.get(&key)).map(|secret| secret.value()).unwrap_or_default();
        let connection = digest::of(&(&cluster.metadata.uid, member_digest(spec, &secret)));
        if before.as_ref() == Some(&connection) {
            return Ok(());
        }
        self.set_agent(name, None);
        let client = member_client(spec, &secret)?;
        let system = NAMESPACES.key("", "kube-system");
        let id = cache.get(&system).ok_or_else(|| ApiError::not_found(&system))?.meta.uid.to_string();
        let hub = InProcess {
            registry: registry.clone(),
            id,
            cluster: CLUSTERS.key("", name),
            namespace: execution_namespace(name),
        };
        let works = Queue::new("agent");
        let agent =
            Agent::new(hub, client.clone(), interpreter.clone(), self.estimators.follow(name, client), works.clone())
                .with_thresholds(self.context.config.health.thresholds);
        let task = AbortOnDropHandle::new(tokio::spawn(agent.run()));
        self.set_agent(name, Some(Running { connection, works: works.clone(), _task: task }));
        // After the agent is listed, so that each Work is in this snapshot or is noticed.
        cache
            .snapshot(&WORKS)
            .range(Some(&execution_namespace(name)), None)
            .for_each(|work| works.add(work.key.name.clone()));
        Ok(())
    }

    fn set_agent(&self, name: &str, agent: Option<Running>) {
        if let Some(member) = self.members.lock().get_mut(name) {
            member.agent = agent;
        }
    }
}

impl Member {
    /// Remembers which Secret it depends on, and returns the running agent's connection.
    fn note(&mut self, secret: Option<ObjectKey>) -> Option<String> {
        self.secret = secret;
        self.agent.as_ref().map(|agent| agent.connection.clone())
    }
}

struct InProcess {
    registry: Registry,
    id: String,
    cluster: ObjectKey,
    namespace: String,
}

impl Hub for InProcess {
    fn id(&self) -> &str {
        &self.id
    }

    fn cluster(&self) -> Option<Arc<Object>> {
        self.registry.cache().get(&self.cluster)
    }

    fn work(&self, name: &str) -> Option<Arc<Object>> {
        self.registry.cache().get(&WORKS.key(&self.namespace, name))
    }

    fn works(&self) -> Vec<Arc<Object>> {
        self.registry.cache().snapshot(&WORKS).range(Some(&self.namespace), None).cloned().collect()
    }

    async fn report_cluster(&self, cluster: &Arc<Object>, status: ClusterStatus) -> Result<(), ApiError> {
        self.registry.edit(cluster, |new| new.set(&["status"], json!(status))).await.map(drop)
    }

    async fn report_work(&self, work: &Arc<Object>, status: WorkStatus) -> Result<(), ApiError> {
        self.registry.edit(work, |new| new.set(&["status"], json!(status))).await.map(drop)
    }

    async fn release_work(&self, work: &Arc<Object>) -> Result<(), ApiError> {
        self.registry.set_finalizer(work, WORK_FINALIZER, false).await.map(drop)
    }
}
