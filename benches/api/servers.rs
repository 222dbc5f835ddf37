//! The servers under test, and what their processes spend.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{Result, anyhow, bail};
use kube::client::ConfigExt;
use kube::config::Kubeconfig;
use serde_json::json;

use super::client::Client;
use super::process::{self, binary, number};
use super::programs::{Running, etcd, free_port};

const TOKEN: &str = "bench";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kind {
    Embedded,
    Etcd,
    Kube,
}

impl Kind {
    pub fn encodings(self) -> &'static [&'static str] {
        if self == Self::Kube { &["JSON", "protobuf"] } else { &["JSON"] }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Embedded => "flotilla, embedded",
            Self::Etcd => "flotilla and etcd",
            Self::Kube => "kube-apiserver and etcd",
        })
    }
}

pub struct Server {
    kind: Kind,
    port: u16,
    processes: Vec<Running>,
    dir: tempfile::TempDir,
}

impl Server {
    /// Returns once it is ready.
    pub async fn start(kind: Kind) -> Result<Self> {
        let mut server = Self { kind, port: free_port()?, processes: Vec::new(), dir: tempfile::tempdir()? };
        let store =
            if kind == Kind::Embedded { None } else { Some(format!("--etcd-servers={}", server.start_etcd()?)) };
        let mut command = if kind == Kind::Kube { server.kube_apiserver()? } else { server.flotilla() };
        server.spawn(command.args(store).args(["--max-requests-inflight=0", "--max-mutating-requests-inflight=0"]))?;
        let began = Instant::now();
        while let Err(error) = server.check().await {
            let has_ended = server.processes.iter_mut().any(|child| !matches!(child.0.try_wait(), Ok(None)));
            if has_ended || began.elapsed() > Duration::from_secs(120) {
                bail!("{kind} did not start: {error:#}\n{}", fs::read_to_string(server.dir.path().join("log"))?);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(server)
    }

    pub async fn connect(&self) -> Result<Client> {
        let config = kube::Config::try_from(Kubeconfig::read_from(self.dir.path().join("data/admin.kubeconfig"))?)?;
        Client::connect(self.port, config.rustls_client_config()?, (self.kind == Kind::Kube).then_some(TOKEN)).await
    }

    pub fn meter(&self) -> Result<Meter> {
        Ok(Meter { cpu_before: cpu_seconds(&self.ids())?, ids: self.ids(), began: Instant::now() })
    }

    pub fn follow_memory(&self) -> Result<Memory> {
        let (ids, (stop, stopped)) = (self.ids(), mpsc::channel());
        let before = resident_bytes(&ids)?;
        let sampler = thread::spawn(move || {
            let mut peak = before;
            while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(resident_bytes(&ids)?);
            }
            Ok(peak)
        });
        Ok(Memory { before, stop, sampler })
    }

    async fn check(&self) -> Result<()> {
        let client = self.connect().await?;
        drop(client.get("/readyz", "JSON").await?);
        client.get("/api/v1/namespaces/default", "JSON").await.map(drop)
    }

    fn start_etcd(&mut self) -> Result<String> {
        let (etcd, url) = etcd(self.dir.path(), &[])?;
        self.processes.push(etcd);
        Ok(url)
    }

    fn flotilla(&self) -> Command {
        let mut command = binary();
        command.args(["serve", &format!("--listen=127.0.0.1:{}", self.port), "--data-dir=data"]);
        command
    }

    /// With a static token, the cheapest credential that it takes: it would verify a certificate anew for each request.
    fn kube_apiserver(&self) -> Result<Command> {
        let (dir, identity) = (self.dir.path(), rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
        let cluster =
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": dir.join("tls.crt")});
        let kubeconfig = json!({
            "current-context": "kube", "contexts": [{"name": "kube", "context": {"cluster": "kube"}}],
            "clusters": [{"name": "kube", "cluster": cluster}],
        });
        fs::create_dir(dir.join("data"))?;
        fs::write(dir.join("data/admin.kubeconfig"), kubeconfig.to_string())?;
        fs::write(dir.join("tls.crt"), identity.cert.pem())?;
        fs::write(dir.join("tls.key"), identity.signing_key.serialize_pem())?;
        fs::write(dir.join("tokens"), format!("{TOKEN},admin,admin,system:masters\n"))?;
        let mut command = Command::new("kube-apiserver");
        command.arg(format!("--secure-port={}", self.port)).args([
            "--bind-address=127.0.0.1",
            // It refuses to advertise loopback. With no reconciler, this address is never used.
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--enable-priority-and-fairness=false",
            "--http2-max-streams-per-connection=1000",
        ]);
        Ok(command)
    }

    fn spawn(&mut self, command: &mut Command) -> Result<()> {
        self.processes.push(Running::start(command, self.dir.path())?);
        Ok(())
    }

    fn ids(&self) -> Vec<u32> {
        self.processes.iter().map(|running| running.0.id()).collect()
    }
}

/// The time, and a server's CPU, since it was made.
pub struct Meter {
    ids: Vec<u32>,
    began: Instant,
    cpu_before: f64,
}

impl Meter {
    pub fn cpu_seconds(&self) -> Result<f64> {
        Ok(cpu_seconds(&self.ids)? - self.cpu_before)
    }

    pub fn report(self, what: &str, count: usize) -> Result<()> {
        let (rate, cost) = (count as f64 / self.began.elapsed().as_secs_f64(), self.cpu_seconds()? / count as f64);
        println!("  {what:40}{rate:9.0} a second {:8.2} µs of CPU each", cost * 1e6);
        Ok(())
    }
}

pub struct Memory {
    before: usize,
    stop: mpsc::Sender<()>,
    sampler: thread::JoinHandle<Result<usize>>,
}

impl Memory {
    /// Resident bytes at the start, and at their highest since.
    pub fn finish(self) -> Result<(usize, usize)> {
        drop(self.stop);
        Ok((self.before, self.sampler.join().map_err(|_| anyhow!("the sampler panicked"))??))
    }
}

fn cpu_seconds(ids: &[u32]) -> Result<f64> {
    ids.iter().copied().map(process::cpu_seconds).sum()
}

fn resident_bytes(ids: &[u32]) -> Result<usize> {
    let kib = |id| number(fs::read_to_string(format!("/proc/{id}/status"))?.split("VmRSS:").nth(1));
    Ok(ids.iter().map(kib).sum::<Result<f64>>()? as usize * 1024)
}
