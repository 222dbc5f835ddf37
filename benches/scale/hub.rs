//! The hub under test: its process, and an administrator's client.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_client::{Client, JSON, collection_path, load_config, object_path};
use http::Request;
use http::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::time::sleep;

use crate::process::{self, number};

pub const CLUSTER_API: &str = "cluster.karmada.io/v1alpha1";
/// Every queue must be empty this many times in a row, since a turn under way may yet fill one.
const QUIET_LOOKS: usize = 4;

/// Dropping it is `kill -9`.
pub struct Hub {
    pub client: Client,
    process: Process,
    dir: PathBuf,
}

struct Process(Child);

impl Hub {
    /// Returns once it serves.
    pub async fn start(dir: &Path) -> Result<Self> {
        let mut command = process::binary();
        command.args(["serve", "--listen=127.0.0.1:0", "--data-dir"]).arg(dir);
        let mut process = Process(command.stdout(Stdio::piped()).spawn().context("cannot run flotilla")?);
        let mut output = BufReader::new(process.0.stdout.take().context("the hub has no output")?);
        let said = tokio::task::spawn_blocking(move || output.read_line(&mut String::new())).await??;
        ensure!(said > 0, "the hub did not start");
        let client = Client::new(load_config(Some(&dir.join("admin.kubeconfig")), None)?)?;
        client.get("/api/v1/namespaces/default").await?;
        Ok(Self { client, process, dir: dir.into() })
    }

    pub async fn create(&self, plural: &str, object: Value) -> Result<()> {
        let path = collection_path(object.text(&["apiVersion"]), plural, object.namespace());
        self.post(&path, object.to_string()).await
    }

    /// Waits out the hub's requests to slow down.
    pub async fn post(&self, path: &str, body: String) -> Result<()> {
        loop {
            match self.client.exchange(Request::post(path).header(CONTENT_TYPE, JSON), body.clone().into()).await {
                Err(error) if error.code == 429 => sleep(Duration::from_millis(100)).await,
                outcome => return outcome.map(drop).with_context(|| format!("cannot create in {path}")),
            }
        }
    }

    /// Whether a cluster is Ready, with its nodes counted.
    pub async fn is_ready(&self, cluster: &str) -> Result<bool> {
        let cluster = self.client.get(&object_path(CLUSTER_API, "clusters", "", cluster)).await?;
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let status = &cluster["status"];
        Ok(status.items(&["conditions"]).iter().any(is_ready) && status["resourceSummary"].is_object())
    }

    /// Waits until no loop has anything left to do, and returns since when.
    pub async fn rest(&self) -> Result<Instant> {
        self.rest_of(|_| true).await
    }

    /// For when a member is down, since its Works wait in its agent's queue.
    pub async fn rest_of_controllers(&self) -> Result<Instant> {
        self.rest_of(|metric| !metric.contains(r#""agent""#)).await
    }

    async fn rest_of(&self, counts: impl Fn(&str) -> bool) -> Result<Instant> {
        let (mut since, mut looks) = (Instant::now(), 0);
        while looks < QUIET_LOOKS {
            let metrics = self.client.download("/metrics").await?;
            let depths =
                str::from_utf8(&metrics)?.lines().filter(|line| line.contains("workqueue_depth{") && counts(line));
            let depths = depths.map(|line| number(line.rsplit(' ').next())).collect::<Result<Vec<_>>>()?;
            ensure!(!depths.is_empty(), "the hub's metrics name no queues");
            looks = if depths.iter().all(|depth| *depth == 0.0) { looks + 1 } else { 0 };
            if looks == 1 {
                since = Instant::now();
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(since)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        process::cpu_seconds(self.process.0.id())
    }

    /// `field` is one of `/proc/PID/status`.
    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        Ok(number(status.split(&format!("{field}:")).nth(1))? / 1024.0)
    }

    pub fn open_files(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.process.0.id()))?.count())
    }

    pub fn stored_mebibytes(&self) -> Result<f64> {
        Ok(blocks(&self.dir)? as f64 / 2048.0)
    }
}

/// Of 512 bytes, as `du` counts them.
fn blocks(path: &Path) -> Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| blocks(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.blocks())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
