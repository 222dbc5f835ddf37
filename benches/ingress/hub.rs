//! A hub with no members, which is told about the origin as a member would tell it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_client::{Client, MERGE_PATCH, collection_path, load_config, object_path};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::HOST;
use super::common::{ORIGIN_PORT, Server, binary};

pub const ROUTES: (&str, &str) = ("networking.karmada.io/v1alpha1", "multiclusteringresses");

pub struct Hub {
    pub client: Client,
    runtime: Runtime,
    _server: Server,
}

impl Hub {
    pub fn start(dir: &Path) -> Result<Self> {
        let (port, mut command, runtime) = (ORIGIN_PORT + 4, binary(), Runtime::new()?);
        command.args(["serve", &format!("--listen={HOST}:{port}"), "--data-dir"]).arg(dir.join("hub"));
        let server = Server::spawn("hub", port, command.stdout(Stdio::null()))?;
        let client = runtime.block_on(connect(&dir.join("hub/admin.kubeconfig")))?;
        Ok(Self { client, runtime, _server: server })
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// Creates it, or else changes it.
    pub async fn put(&self, api_version: &str, kind: &str, plural: &str, name: &str, mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"]["name"] = name.into();
        match self.client.patch(&object_path(api_version, plural, "default", name), MERGE_PATCH, &object).await {
            Err(error) if error.code == 404 => {
                self.client.create(&collection_path(api_version, plural, "default"), &object).await?
            }
            patched => patched?,
        };
        Ok(())
    }

    pub async fn put_route(&self, name: &str, route: Value) -> Result<()> {
        self.put(ROUTES.0, "MultiClusterIngress", ROUTES.1, name, route).await
    }

    pub async fn export(&self, service: &str, cluster: &str, hosts: &[&str], port: u16) -> Result<()> {
        let spec = json!({"clusterIP": "None", "ports": [{"port": 80}]});
        self.put("v1", "Service", "services", service, json!({"spec": spec})).await?;
        self.report(service, cluster, hosts, port).await
    }

    pub async fn report(&self, service: &str, cluster: &str, hosts: &[&str], port: u16) -> Result<()> {
        let labels = json!({
            "multicluster.kubernetes.io/service-name": service, "multicluster.kubernetes.io/source-cluster": cluster,
            "flotilla.io/via": "Pods",
        });
        let endpoints = Vec::from_iter(hosts.iter().map(|host| json!({"addresses": [host]})));
        let slice = json!({"metadata": {"labels": labels}, "addressType": "IPv4", "ports": [{"port": port}], "endpoints": endpoints});
        self.put("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", &format!("{service}-{cluster}"), slice).await
    }
}

pub fn route(host: &str, service: &str) -> Value {
    let backend = json!({"service": {"name": service, "port": {"number": 80}}});
    let paths = json!([{"pathType": "Prefix", "path": "/", "backend": backend}]);
    json!({"spec": {"ingressClassName": "flotilla", "rules": [{"host": host, "http": {"paths": paths}}]}})
}

/// The hub listens a moment before it is ready.
async fn connect(kubeconfig: &Path) -> Result<Client> {
    let attempt = async || {
        let hub = Client::new(load_config(Some(kubeconfig), None)?)?;
        hub.get("/api/v1/namespaces/default").await.map(|_| hub).context("the hub did not start")
    };
    for _ in 0..100 {
        if let Ok(hub) = attempt().await {
            return Ok(hub);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    attempt().await
}
