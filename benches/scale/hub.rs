//! The hub under test: its process, and an administrator's client.

use std::collections::VecDeque;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flotilla_api::json::Json;
use flotilla_client::{Client, JSON, collection_path, is_unreachable, load_config, object_path};
use http::Request;
use http::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::time::sleep;

use crate::process::{self, number};
use crate::programs::{self, Running};

pub const CLUSTER_API: &str = "cluster.karmada.io/v1alpha1";
const QUIET_LOOKS: usize = 10;

/// Dropping it is `kill -9`.
pub struct Hub {
    pub client: Client,
    process: Running,
    dir: PathBuf,
}

/// What a hub keeps through a restart.
pub struct Home {
    /// With its URL.
    etcd: Option<(Running, String)>,
    pub address: SocketAddr,
    dir: tempfile::TempDir,
}

impl Home {
    pub fn new(is_on_etcd: bool) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let etcd = is_on_etcd.then(|| programs::etcd(dir.path(), &["--quota-backend-bytes=8589934592"])).transpose()?;
        // Below those that the system hands out, lest a member or a client take it while the hub is away.
        let port = (20_000..30_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
        Ok(Self { etcd, address: (Ipv4Addr::LOCALHOST, port.context("no port is free")?).into(), dir })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.path().join("hub/admin.kubeconfig")
    }
}

impl Hub {
    /// Returns once it serves.
    pub async fn start(home: &Home) -> Result<Self> {
        let (mut command, dir) = (process::binary(), home.dir.path());
        command.args(["serve", &format!("--listen={}", home.address), "--data-dir"]).arg(dir.join("hub"));
        command.args(home.etcd.iter().map(|(_, url)| format!("--etcd-servers={url}")));
        let mut process = Running(command.stdout(Stdio::piped()).spawn().context("cannot run flotilla")?);
        let mut output = BufReader::new(process.0.stdout.take().context("the hub has no output")?);
        let said = tokio::task::spawn_blocking(move || output.read_line(&mut String::new())).await??;
        ensure!(said > 0, "the hub did not start");
        let client = Client::new(load_config(Some(&home.kubeconfig()), None)?)?;
        // In a storm of agents the hub hangs up on those who are slow to show their credentials.
        while let Err(error) = client.get("/api/v1/namespaces/default").await {
            ensure!(is_unreachable(&error) && process.0.try_wait()?.is_none(), "the hub does not serve: {error}");
            sleep(Duration::from_millis(100)).await;
        }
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

    /// Waits until it has used under a fifth of a core for a second, and returns since when. A scrape of its queues
    /// would set it to work.
    pub async fn rest(&self) -> Result<Instant> {
        let mut looks = VecDeque::new();
        loop {
            looks.push_back((Instant::now(), self.cpu_seconds()?));
            if looks.len() > QUIET_LOOKS
                && let Some((since, before)) = looks.pop_front()
                && self.cpu_seconds()? - before < since.elapsed().as_secs_f64() / 5.0
            {
                return Ok(since);
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// It counts the writes to the store.
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.client.get("/api/v1/namespaces?limit=1").await?.text(&["metadata", "resourceVersion"]).parse()?)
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
