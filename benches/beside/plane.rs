//! A control plane that is running, and what its processes spend.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flotilla_client::{Client, load_config};
use serde_json::json;

use crate::kubernetes::{Cluster, eventually};
use crate::process::{self, number};
use crate::programs::{Running, etcd};

pub struct Plane {
    pub client: Client,
    pub kubeconfig: PathBuf,
    /// What joins a member.
    pub program: PathBuf,
    pub processes: Vec<Running>,
    /// Until it took a policy and listed clusters.
    pub start: Duration,
}

impl Plane {
    /// With its defaults.
    pub async fn flotilla(dir: &Path, is_on_etcd: bool) -> Result<Self> {
        let (began, mut command) = (Instant::now(), process::binary());
        let (store, url) = is_on_etcd.then(|| etcd(dir, &[])).transpose()?.unzip();
        command.args(["serve", "--listen=127.0.0.1:0", "--data-dir=hub"]);
        let hub = Running::start(command.args(url.map(|url| format!("--etcd-servers={url}"))), dir)?;
        let kubeconfig = dir.join("hub/admin.kubeconfig");
        let client =
            eventually("the hub has started", async || Ok(Client::new(load_config(Some(&kubeconfig), None)?)?));
        let client = client.await?;
        serves(&client).await?;
        let (program, processes) = (command.get_program().into(), store.into_iter().chain([hub]).collect());
        Ok(Self { client, kubeconfig, program, processes, start: began.elapsed() })
    }

    pub fn join(&self, member: &Cluster) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(["join", &member.name, "--cluster-kubeconfig"]).arg(&member.kubeconfig);
        succeed(command.arg("--kubeconfig").arg(&self.kubeconfig))
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.processes.iter().map(|running| process::cpu_seconds(running.0.id())).sum()
    }

    pub fn resident_mebibytes(&self) -> Result<f64> {
        let of =
            |it: &Running| number(fs::read_to_string(format!("/proc/{}/status", it.0.id()))?.split("VmRSS:").nth(1));
        Ok(self.processes.iter().map(of).sum::<Result<f64>>()? / 1024.0)
    }

    /// Waits until it uses under a tenth of a core, so that what follows from a step is charged to that step.
    pub async fn rest(&self) -> Result<()> {
        loop {
            let before = self.cpu_seconds()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.cpu_seconds()? - before < 0.2 {
                return Ok(());
            }
        }
    }
}

pub async fn serves(client: &Client) -> Result<()> {
    let spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}});
    let policy = json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy", "metadata": {"name": "probe"}, "spec": spec,
    });
    let probe = async || {
        client
            .create("/apis/policy.karmada.io/v1alpha1/namespaces/default/propagationpolicies?dryRun=All", &policy)
            .await?;
        Ok(client.get("/apis/cluster.karmada.io/v1alpha1/clusters").await.map(drop)?)
    };
    eventually("it takes a policy and lists clusters", probe).await
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
