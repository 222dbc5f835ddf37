//! Real API servers, for the members and for Karmada. Nothing runs pods, so a copy's status changes only when told to.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use flotilla_client::{Client, load_config};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::programs::{Running, etcd, free_port};

const PATIENCE: Duration = Duration::from_secs(180);

/// Its folder holds `ca.crt`, and in `tls.crt` and `tls.key` one identity for its servers and their administrator.
pub struct Cluster {
    pub name: String,
    pub keys: PathBuf,
    pub kubeconfig: PathBuf,
    pub client: Client,
}

pub struct Members {
    pub all: Vec<Cluster>,
    _processes: Vec<Running>,
}

impl Members {
    pub async fn start(dir: &Path) -> Result<Self> {
        // So that the members do not compete with the control plane for the disk.
        let (store, url) = etcd(dir, &["--unsafe-no-fsync"])?;
        let (mut all, mut processes) = (Vec::new(), vec![store]);
        for name in ["east", "west"] {
            let (member, server) = Cluster::start(dir, name, &url, &[]).await?;
            let controllers = "serviceaccount-token,serviceaccount,namespace,garbagecollector,clusterrole-aggregation";
            processes.extend([server, member.controllers(dir, controllers)?]);
            let room = json!({"cpu": "32", "memory": "128Gi", "pods": "220"});
            let status =
                json!({"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
            member.client.create("/api/v1/nodes", &json!({"metadata": {"name": "node"}, "status": status})).await?;
            all.push(member);
        }
        Ok(Self { all, _processes: processes })
    }
}

impl Cluster {
    /// Returns once it is ready.
    pub async fn start(dir: &Path, name: &str, etcd: &str, flags: &[&str]) -> Result<(Self, Running)> {
        let (keys, port) = (dir.join(name), free_port()?);
        let kubeconfig = write_credentials(&keys, name, port)?;
        let file = |flag: &str, file: &str| format!("--{flag}={name}/{file}");
        let mut command = Command::new("kube-apiserver");
        command.args([
            format!("--etcd-servers={etcd}"),
            format!("--etcd-prefix=/{name}"),
            format!("--secure-port={port}"),
        ]);
        command.args(["tls-cert-file", "service-account-key-file"].map(|flag| file(flag, "tls.crt")));
        command.args(["tls-private-key-file", "service-account-signing-key-file"].map(|flag| file(flag, "tls.key")));
        command.arg(file("client-ca-file", "ca.crt")).args(flags).args([
            "--bind-address=127.0.0.1",
            // It refuses to advertise loopback. With no reconciler, this address is never used.
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--max-requests-inflight=4000",
            "--max-mutating-requests-inflight=2000",
        ]);
        let (server, client) =
            (Running::start(&mut command, dir)?, Client::new(load_config(Some(&kubeconfig), None)?)?);
        eventually(&format!("{name} is ready"), async || Ok(client.readiness().await?)).await?;
        Ok((Self { name: name.into(), keys, kubeconfig, client }, server))
    }

    pub fn controllers(&self, dir: &Path, which: &str) -> Result<Running> {
        let mut command = Command::new("kube-controller-manager");
        command.arg("--kubeconfig").arg(&self.kubeconfig).arg(format!("--controllers={which}"));
        command.arg("--root-ca-file").arg(self.keys.join("ca.crt"));
        command.arg("--service-account-private-key-file").arg(self.keys.join("tls.key"));
        command.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400"]);
        Running::start(&mut command, dir)
    }
}

/// Returns the path of the administrator's kubeconfig.
fn write_credentials(keys: &Path, name: &str, port: u16) -> Result<PathBuf> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    let (mut own, key) = (CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?, KeyPair::generate()?);
    own.distinguished_name.push(DnType::CommonName, "admin");
    own.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let certificate = own.signed_by(&key, &ca)?;
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": keys.join("ca.crt")});
    let user = json!({"client-certificate": keys.join("tls.crt"), "client-key": keys.join("tls.key")});
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}], "users": [{"name": name, "user": user}],
    });
    fs::create_dir(keys)?;
    for (file, text) in [
        ("ca.crt", ca.pem()),
        ("tls.crt", certificate.pem()),
        ("tls.key", key.serialize_pem()),
        ("kubeconfig", kubeconfig.to_string()),
    ] {
        fs::write(keys.join(file), text)?;
    }
    Ok(keys.join("kubeconfig"))
}

pub async fn eventually<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(10)).await,
            outcome => return outcome.with_context(|| format!("gave up waiting until {what}")),
        }
    }
}
