//! Serves one member's inventory, with health and reflection. It says `UNAVAILABLE`, never zero, until it knows.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::karmada::demand::Workload;
use futures::future::LocalBoxFuture;
use tokio::net::TcpListener;
use tonic::transport::ServerTlsConfig;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;

use super::pb::estimator_server::{Estimator, EstimatorServer, SERVICE_NAME};
use super::{TlsFiles, pb, wire};
use crate::estimator::View;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/estimator.bin"));
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const CALLS_PER_CONNECTION: usize = 64;

pub struct Server(tonic::transport::Server);

impl Server {
    /// Without a certificate it speaks plain text. With a CA it admits only the clients that the CA signed.
    pub fn new(tls: &TlsFiles) -> Result<Self> {
        let server = tonic::transport::Server::builder().concurrency_limit_per_connection(CALLS_PER_CONNECTION);
        let Some(identity) = tls.identity()? else { return Ok(Self(server)) };
        let config = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
        let config = tls.authority()?.into_iter().fold(config, ServerTlsConfig::client_ca_root);
        server.tls_config(config).map(Self).context("cannot serve TLS: check that the key is the certificate's")
    }

    /// Serves until it is dropped.
    pub fn run(mut self, listener: TcpListener, view: Arc<View>) -> LocalBoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let (reporter, health) = tonic_health::server::health_reporter();
            let report = async |status| {
                reporter.set_service_status("", status).await;
                reporter.set_service_status(SERVICE_NAME, status).await;
            };
            report(ServingStatus::NotServing).await;
            let reflection = || {
                tonic_reflection::server::Builder::configure()
                    .register_encoded_file_descriptor_set(DESCRIPTORS)
                    .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            };
            let routes = self
                .0
                .add_service(health)
                .add_service(reflection().build_v1()?)
                .add_service(reflection().build_v1alpha()?);
            let routes = routes.add_service(EstimatorServer::new(Service(view.clone())));
            let serving = routes.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
            let announcing = async {
                view.synced().await;
                report(ServingStatus::Serving).await;
                Ok(())
            };
            tokio::try_join!(serving, announcing).map(drop).context("the gRPC server stopped")
        })
    }
}

struct Service(Arc<View>);

#[tonic::async_trait]
impl Estimator for Service {
    async fn max_available_replicas(
        &self,
        request: Request<pb::MaxAvailableReplicasRequest>,
    ) -> Result<Response<pb::MaxAvailableReplicasResponse>, Status> {
        let request = request.into_inner();
        let (namespace, replica) = wire::replica_to_component(request.replica_requirements.unwrap_or_default());
        let (demand, assumed) =
            (wire::read_demand(namespace, vec![replica])?, wire::read_assumed(request.assumed_workloads)?);
        let max_replicas = self.ask(&request.cluster, move |view| view.room(&demand, &assumed)).await?;
        Ok(Response::new(pb::MaxAvailableReplicasResponse { max_replicas }))
    }

    async fn max_available_component_sets(
        &self,
        request: Request<pb::MaxAvailableComponentSetsRequest>,
    ) -> Result<Response<pb::MaxAvailableComponentSetsResponse>, Status> {
        let request = request.into_inner();
        let demand = wire::read_demand(request.namespace, request.components)?;
        let assumed = wire::read_assumed(request.assumed_workloads)?;
        let max_sets = self.ask(&request.cluster, move |view| view.room(&demand, &assumed)).await?;
        Ok(Response::new(pb::MaxAvailableComponentSetsResponse { max_sets }))
    }

    async fn get_unschedulable_replicas(
        &self,
        request: Request<pb::UnschedulableReplicasRequest>,
    ) -> Result<Response<pb::UnschedulableReplicasResponse>, Status> {
        let request = request.into_inner();
        let resource = request.resource.filter(|resource| !resource.kind.is_empty() && !resource.name.is_empty());
        let resource = resource.ok_or_else(|| Status::invalid_argument("resource must have a kind and a name"))?;
        let workload = Workload { namespace: resource.namespace, kind: resource.kind, name: resource.name };
        let threshold = Duration::from_nanos(request.unschedulable_threshold.try_into().unwrap_or(0));
        let unschedulable_replicas =
            self.ask(&request.cluster, move |view| view.unschedulable(&workload, threshold)).await?;
        Ok(Response::new(pb::UnschedulableReplicasResponse { unschedulable_replicas }))
    }
}

impl Service {
    /// Off the runtime's threads, so that a large request does not hold up health checks.
    async fn ask(
        &self,
        cluster: &str,
        question: impl FnOnce(&View) -> Option<u32> + Send + 'static,
    ) -> Result<i32, Status> {
        let (view, ours) = (self.0.clone(), self.0.cluster());
        if cluster != ours {
            return Err(Status::invalid_argument(format!(
                "this estimator serves the cluster {ours:?}: name that in `cluster`"
            )));
        }
        let answer = tokio::task::spawn_blocking(move || question(&view))
            .await
            .map_err(|error| Status::internal(error.to_string()))?;
        let count =
            answer.ok_or_else(|| Status::unavailable("the member's nodes and pods have not been listed yet"))?;
        Ok(count.try_into().unwrap_or(i32::MAX))
    }
}
