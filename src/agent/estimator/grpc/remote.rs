//! Asks estimators that run elsewhere. One that is slow or down gives no answer, and is then left alone for a while,
//! so that it costs one timeout and not one for each decision.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::json::Json;
use flotilla_api::karmada::binding::ObjectReference;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use super::pb::estimator_client::EstimatorClient;
use super::{TlsFiles, pb, wire};

/// On a Cluster: the `HOST:PORT` of its estimator.
const ADDRESS_ANNOTATION: &str = "flotilla.io/estimator-address";
const REST_AFTER_FAILURE: Duration = Duration::from_secs(30);
const IDLE_LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Settings {
    /// How to find the estimator of a cluster that has no address of its own, if at all.
    pub services: Option<ServiceLookup>,
    pub timeout: Duration,
    /// Without a CA, the connection is plain text.
    pub tls: TlsFiles,
}

impl Default for Settings {
    fn default() -> Self {
        Self { services: None, timeout: Duration::from_secs(3), tls: TlsFiles::default() }
    }
}

/// Karmada's convention: a Service `PREFIX-CLUSTER`.
#[derive(Clone, Debug)]
pub struct ServiceLookup {
    pub namespace: String,
    pub prefix: String,
    pub port: u16,
}

pub struct Remotes {
    services: Option<ServiceLookup>,
    timeout: Duration,
    tls: Option<rustls::ClientConfig>,
    peers: Mutex<HashMap<String, Peer>>,
}

struct Peer {
    /// None while it rests after a failure.
    channel: Option<Channel>,
    forget_at: Instant,
}

impl Remotes {
    pub fn new(Settings { services, timeout, tls }: Settings) -> Result<Self> {
        let tls = tls.client_config().context("cannot use the estimator's TLS files")?;
        Ok(Self { services, timeout, tls, peers: Mutex::default() })
    }

    /// Where a cluster's estimator may be, best first. `service` looks on the hub, by namespace and name.
    pub fn addresses(&self, cluster: &Cluster, service: impl FnOnce(&str, &str) -> Option<Value>) -> Vec<String> {
        if let Some(address) = cluster.metadata.annotations.get(ADDRESS_ANNOTATION) {
            return vec![address.clone()];
        }
        let Some(ServiceLookup { namespace, prefix, port }) = &self.services else { return Vec::new() };
        let name = format!("{prefix}-{}", cluster.metadata.name);
        let Some(service) =
            service(namespace, &name).filter(|service| service.text(&["spec", "type"]) == "ExternalName")
        else {
            return vec![
                format!("{name}.{namespace}.svc.cluster.local:{port}"),
                format!("{name}.{namespace}.svc:{port}"),
            ];
        };
        let entry = service.items(&["spec", "ports"]).iter().find(|entry| entry["port"] == *port);
        let target = entry.and_then(|entry| entry["targetPort"].as_u64()).unwrap_or((*port).into());
        vec![format!("{}:{target}", service.text(&["spec", "externalName"]))]
    }

    pub async fn room(&self, addresses: &[String], cluster: &str, demand: &Demand, assumed: &[Assumed]) -> Option<u32> {
        let ask = |mut client: EstimatorClient<Channel>| async move {
            let (cluster, assumed_workloads) = (cluster.to_owned(), wire::write_assumed(assumed));
            let namespace = demand.workload.namespace.clone();
            if let [replica] = &demand.components[..] {
                let replica_requirements = Some(wire::write_replica(&namespace, replica));
                let request = pb::MaxAvailableReplicasRequest { cluster, replica_requirements, assumed_workloads };
                return Ok(client.max_available_replicas(request).await?.map(|reply| reply.max_replicas));
            }
            let components = wire::write_components(demand, 1);
            let request = pb::MaxAvailableComponentSetsRequest { cluster, components, namespace, assumed_workloads };
            Ok(client.max_available_component_sets(request).await?.map(|reply| reply.max_sets))
        };
        self.call(addresses, ask).await
    }

    pub async fn unschedulable(
        &self,
        addresses: &[String],
        cluster: &str,
        workload: &ObjectReference,
        threshold: Duration,
    ) -> Option<u32> {
        let ask = |mut client: EstimatorClient<Channel>| async move {
            let ObjectReference { api_version, kind, namespace, name, .. } = workload.clone();
            let request = pb::UnschedulableReplicasRequest {
                cluster: cluster.into(),
                resource: Some(pb::ObjectReference { api_version, kind, namespace, name }),
                unschedulable_threshold: threshold.as_nanos().try_into().unwrap_or(i64::MAX),
            };
            Ok(client.get_unschedulable_replicas(request).await?.map(|reply| reply.unschedulable_replicas))
        };
        self.call(addresses, ask).await
    }

    async fn call<F>(&self, addresses: &[String], ask: impl Fn(EstimatorClient<Channel>) -> F) -> Option<u32>
    where
        F: Future<Output = Result<Response<i32>, Status>>,
    {
        for address in addresses {
            let error = match self.channel(address) {
                Ok(None) => continue,
                Ok(Some(channel)) => match tokio::time::timeout(self.timeout, ask(EstimatorClient::new(channel))).await
                {
                    // Karmada's estimator says -1 when it does not know.
                    Ok(Ok(reply)) => return reply.into_inner().try_into().ok(),
                    Ok(Err(status)) => status.to_string(),
                    Err(_) => format!("no answer within {:?}", self.timeout),
                },
                Err(error) => format!("{error:#}: the address must be HOST:PORT"),
            };
            let rest = Peer { channel: None, forget_at: Instant::now() + REST_AFTER_FAILURE };
            self.peers.lock().insert(address.clone(), rest);
            tracing::warn!(address, error, "a remote estimator failed; doing without it for {REST_AFTER_FAILURE:?}");
        }
        None
    }

    fn channel(&self, address: &str) -> Result<Option<Channel>> {
        let (mut peers, now) = (self.peers.lock(), Instant::now());
        if let Some(peer) = peers.get_mut(address).filter(|peer| now < peer.forget_at) {
            if peer.channel.is_some() {
                peer.forget_at = now + IDLE_LIMIT;
            }
            return Ok(peer.channel.clone());
        }
        peers.retain(|_, peer| now < peer.forget_at);
        let channel = Some(self.connect(address)?);
        peers.insert(address.into(), Peer { channel: channel.clone(), forget_at: now + IDLE_LIMIT });
        Ok(channel)
    }

    fn connect(&self, address: &str) -> Result<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?.connect_timeout(self.timeout);
        let Some(tls) = self.tls.clone() else { return Ok(endpoint.connect_lazy()) };
        let endpoint = endpoint.origin(format!("https://{address}").parse()?);
        Ok(endpoint.connect_with_connector_lazy(flotilla_client::grpc_connector(tls)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn remotes(services: Option<ServiceLookup>) -> Remotes {
        Remotes::new(Settings { services, ..Settings::default() }).unwrap()
    }

    #[test]
    fn an_annotation_wins_then_a_service_on_the_hub_then_its_dns_names() {
        let lookup = || Some(ServiceLookup { namespace: "ns".into(), prefix: "est".into(), port: 1 });
        let external =
            json!({"spec": {"type": "ExternalName", "externalName": "far", "ports": [{"port": 1, "targetPort": 2}]}});
        for (services, annotations, service, expected) in [
            (None, json!({}), None, ""),
            (None, json!({ADDRESS_ANNOTATION: "near:3"}), None, "near:3"),
            (lookup(), json!({ADDRESS_ANNOTATION: "near:3"}), Some(external.clone()), "near:3"),
            (lookup(), json!({}), Some(external), "far:2"),
            (lookup(), json!({}), None, "est-a.ns.svc.cluster.local:1 est-a.ns.svc:1"),
        ] {
            let cluster = from_value(json!({"metadata": {"name": "a", "annotations": annotations}})).unwrap();
            assert_eq!(remotes(services).addresses(&cluster, |_, _| service).join(" "), expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_estimator_costs_one_timeout_for_many_decisions() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (remotes, addresses, start) = (remotes(None), [silent.local_addr().unwrap().to_string()], Instant::now());
        for _ in 0..5 {
            assert_eq!(remotes.room(&addresses, "a", &Demand::default(), &[]).await, None);
        }
        assert_eq!(start.elapsed().as_secs(), 3);
    }
}
