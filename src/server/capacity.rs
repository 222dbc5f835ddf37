//! Where the scheduler's estimates come from: a remote estimator if the cluster has one that answers, else the
//! inventory that its agent keeps, in this process or at the far end of a tunnel.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_agent::estimator::Estimators;
use flotilla_agent::estimator::grpc::Remotes;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand, Question, Workload};
use flotilla_api::well_known::SERVICES;
use flotilla_controllers::scheduling::Capacity;
use flotilla_members::Members;
use flotilla_store::Cache;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

const AGENT_TIMEOUT: Duration = Duration::from_secs(3);
/// Every decision about room would otherwise wait for the same silent agent.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub struct Sources {
    local: Arc<Estimators>,
    remote: Remotes,
    members: Members,
    cache: Cache,
    /// By cluster: until when its agent is not asked.
    resting: Mutex<HashMap<String, Instant>>,
}

impl Capacity for Sources {
    fn room<'a>(
        &'a self,
        cluster: &'a Cluster,
        demand: &'a Arc<Demand>,
        assumed: Vec<Assumed>,
        without: Option<Vec<Workload>>,
    ) -> BoxFuture<'a, Option<u32>> {
        let answer = async move {
            let name = &cluster.metadata.name;
            // Karmada's protocol has no way to leave pods out.
            if without.is_none()
                && let Some(room) = self.remote.room(&self.addresses(cluster), name, demand, &assumed).await
            {
                return Some(room);
            }
            self.ask_agent(name, Question::Room { demand: demand.clone(), assumed, without }).await
        };
        answer.boxed()
    }

    fn unschedulable<'a>(
        &'a self,
        cluster: &'a Cluster,
        workload: &'a ObjectReference,
        threshold: Duration,
    ) -> BoxFuture<'a, Option<u32>> {
        let answer = async move {
            let name = &cluster.metadata.name;
            match self.remote.unschedulable(&self.addresses(cluster), name, workload, threshold).await {
                None => self.ask_agent(name, Question::Unschedulable { workload: workload.into(), threshold }).await,
                count => count,
            }
        };
        answer.boxed()
    }
}

impl Sources {
    pub fn new(local: Arc<Estimators>, remote: Remotes, members: Members, cache: Cache) -> Self {
        Self { local, remote, members, cache, resting: Mutex::default() }
    }

    fn addresses(&self, cluster: &Cluster) -> Vec<String> {
        self.remote.addresses(cluster, |namespace, name| Some(self.cache.get(&SERVICES.key(namespace, name))?.value()))
    }

    async fn ask_agent(&self, cluster: &str, question: Question) -> Option<u32> {
        if let Some(view) = self.local.view(cluster) {
            return view.answer(&question);
        }
        if self.resting.lock().get(cluster).is_some_and(|until| Instant::now() < *until) {
            return None;
        }
        let answer = flotilla_client::within(AGENT_TIMEOUT, self.members.ask_agent(cluster, &question)).await;
        answer.unwrap_or_else(|error| {
            tracing::warn!(cluster, %error, "no estimate from the agent; going by its summary for {REST_AFTER_FAILURE:?}");
            let (mut resting, now) = (self.resting.lock(), Instant::now());
            resting.retain(|_, until| now < *until);
            resting.insert(cluster.into(), now + REST_AFTER_FAILURE);
            None
        })
    }
}
