//! Where the scheduler's estimates come from: a remote estimator if the cluster has one that answers, else the
//! inventory that its agent keeps in this process.

use std::sync::Arc;
use std::time::Duration;

use flotilla_agent::estimator::Estimators;
use flotilla_agent::estimator::grpc::Remotes;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand};
use flotilla_api::well_known::SERVICES;
use flotilla_controllers::scheduling::Capacity;
use flotilla_store::Cache;
use futures::FutureExt;
use futures::future::BoxFuture;

pub struct Sources {
    pub local: Arc<Estimators>,
    pub remote: Remotes,
    pub cache: Cache,
}

impl Capacity for Sources {
    fn room<'a>(
        &'a self,
        cluster: &'a Cluster,
        demand: &'a Demand,
        assumed: &'a [Assumed],
    ) -> BoxFuture<'a, Option<u32>> {
        let answer = async move {
            let name = &cluster.metadata.name;
            let remote = self.remote.room(&self.addresses(cluster), name, demand, assumed).await;
            remote.or_else(|| self.local.view(name)?.room(demand, assumed))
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
            let remote = self.remote.unschedulable(&self.addresses(cluster), name, workload, threshold).await;
            remote.or_else(|| self.local.view(name)?.unschedulable(&workload.into(), threshold))
        };
        answer.boxed()
    }
}

impl Sources {
    fn addresses(&self, cluster: &Cluster) -> Vec<String> {
        self.remote.addresses(cluster, |namespace, name| Some(self.cache.get(&SERVICES.key(namespace, name))?.value()))
    }
}
