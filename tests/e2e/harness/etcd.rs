//! A real etcd. It skips `fsync`, which only a crash of the whole machine would need.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::{Output, Pki, Process, free_port, run, scratch};

pub struct Etcd {
    pub url: String,
    pub data_dir: PathBuf,
    pub process: Process,
}

impl Etcd {
    /// The URL of an etcd that runs to the end of all tests. Use a prefix of your own in it.
    pub fn shared_url() -> String {
        static SHARED: LazyLock<Etcd> = LazyLock::new(|| Etcd::start(&[]));
        SHARED.url.clone()
    }

    pub fn start(flags: &[&str]) -> Self {
        Self::cluster(1, "http", flags).remove(0)
    }

    /// One that serves only clients with a certificate from `pki`'s CA.
    pub fn with_mtls(pki: &Pki) -> Self {
        let flags =
            ["--client-cert-auth", "--trusted-ca-file", &pki.ca, "--cert-file", &pki.cert, "--key-file", &pki.key];
        Self::cluster(1, "https", &flags).remove(0)
    }

    pub fn cluster(size: usize, scheme: &str, flags: &[&str]) -> Vec<Self> {
        let peers: Vec<_> = (0..size).map(|_| format!("http://127.0.0.1:{}", free_port())).collect();
        let named: Vec<_> = peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}")).collect();
        let launch = |(index, peer)| {
            let (port, data_dir) = (free_port(), scratch("etcd").join("data"));
            let url = format!("{scheme}://127.0.0.1:{port}");
            let own = [
                format!("--name=m{index}"),
                format!("--data-dir={}", data_dir.display()),
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={peer}"),
                format!("--initial-advertise-peer-urls={peer}"),
                format!("--initial-cluster={}", named.join(",")),
            ];
            let common = ["--unsafe-no-fsync", "--logger=zap", "--heartbeat-interval=50", "--election-timeout=500"];
            let args = own.iter().map(String::as_str).chain(common).chain(flags.iter().copied());
            Self { process: Process::start("etcd", args), url, data_dir }
        };
        let mut members: Vec<_> = peers.iter().enumerate().map(launch).collect();
        for member in &mut members {
            member.wait_until_serving(0);
        }
        members
    }

    /// Kills it if it runs, and starts it again with the same data.
    pub fn restart(&mut self) {
        self.process.kill();
        let logged = self.process.log().len();
        self.process.restart();
        self.wait_until_serving(logged);
    }

    pub fn etcdctl(&self, args: &[&str]) -> Output {
        run(Command::new("etcdctl").args(["--endpoints", &self.url]).args(args), "")
    }

    /// etcd listens long before it serves, so its log has to tell.
    fn wait_until_serving(&mut self, logged: usize) {
        self.process.wait_until(|process| process.log()[logged..].contains("serving client traffic"));
    }
}
