//! `flotilla serve`, on either store, with a data directory and a port of its own.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::scene::{CLUSTERS, condition};
use super::wait::{Check, lasts};
use super::{Api, Etcd, Member, Output, Process, eventually, free_port, run, scratch, unique};

const BINARY: &str = env!("CARGO_BIN_EXE_flotilla");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Embedded,
    Etcd,
}

/// Runs the binary to its end.
#[track_caller]
pub fn flotilla(args: &[&str]) -> Output {
    run(Command::new(BINARY).args(args), "")
}

/// Derefs to its administrator's client.
pub struct Hub {
    pub data_dir: PathBuf,
    pub process: Process,
    /// The flags that it runs with, other than `--data-dir` and `--listen`.
    pub flags: Vec<String>,
    port: u16,
    api: Api,
}

impl Hub {
    /// On the embedded store, with no flags.
    pub fn start() -> Self {
        Self::start_with(Backend::Embedded, &[])
    }

    pub fn start_with(backend: Backend, flags: &[&str]) -> Self {
        let mut flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        if backend == Backend::Etcd {
            flags.push(format!("--etcd-servers={}", Etcd::shared_url()));
            flags.push(format!("--etcd-prefix={}", unique("/hub")));
        }
        Self::start_in(scratch("hub").join("data"), flags)
    }

    pub fn start_in(data_dir: PathBuf, flags: Vec<String>) -> Self {
        let port = free_port();
        let mut process = Process::start(BINARY, serve(&data_dir, port, &flags));
        let api = connect(&mut process, &data_dir, port);
        Self { data_dir, process, flags, port, api }
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// Kills it with SIGKILL if it still runs, and starts it again with `self.flags`.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::start(BINARY, serve(&self.data_dir, self.port, &self.flags));
        self.api = connect(&mut self.process, &self.data_dir, self.port);
    }

    /// The error of another `flotilla serve` on this data directory, which must refuse to start.
    #[track_caller]
    pub fn refused_start(&self) -> String {
        run(Command::new(BINARY).args(serve(&self.data_dir, free_port(), &self.flags)), "").err()
    }

    /// Runs a command of the binary, with `--kubeconfig` set to this hub's.
    #[track_caller]
    pub fn flotilla(&self, args: &[&str]) -> Output {
        run(Command::new(BINARY).args(args).arg("--kubeconfig").arg(&self.kubeconfig), "")
    }

    /// Joins a member under its own name, and waits until the hub calls it ready.
    #[track_caller]
    pub fn join(&self, member: &Member) {
        self.flotilla(&["join", &member.name, "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]).ok();
        eventually("the cluster is ready", || {
            let cluster = self.get(&format!("/apis/cluster.karmada.io/v1alpha1/clusters/{}", member.name))?;
            let conditions = cluster["status"]["conditions"].as_array()?;
            conditions.iter().any(|held| held["type"] == "Ready" && held["status"] == "True").then_some(())
        });
    }
}

impl Hub {
    /// Fails unless `check` succeeds until the hub has done all that it had to, and through what the members tell it in
    /// the second after that. So a busy machine cannot make it pass.
    #[track_caller]
    pub fn holds<C: Check>(&self, what: &str, mut check: impl FnMut() -> C) {
        self.come_to_rest();
        lasts(what, &mut check);
        self.come_to_rest();
        if let Err(found) = check().verdict() {
            panic!("stopped holding: {what} ({found})");
        }
    }

    /// Waits until no loop has a key waiting or running. A scrape is not atomic, so two in a row must agree.
    #[track_caller]
    fn come_to_rest(&self) {
        const QUEUES: [&str; 3] = ["workqueue_depth", "workqueue_running", "workqueue_work_duration_seconds_count"];
        eventually("the hub comes to rest", || {
            // The Works of a member that is away wait for it.
            let clusters = self.get(CLUSTERS).unwrap()["items"].take();
            let is_away = clusters.as_array().unwrap().iter().any(|it| condition(it, "Ready")["status"] != "True");
            let scrape = || {
                let text = self.send("GET", "/metrics", "application/json", "").text;
                let lines = text.lines().filter(|line| QUEUES.iter().any(|name| line.starts_with(name)));
                BTreeSet::from_iter(lines.filter(|line| !(is_away && line.contains("\"agent\""))).map(String::from))
            };
            let (first, second) = (scrape(), scrape());
            let busy = Vec::from_iter(first.iter().filter(|line| !line.contains("_count") && !line.ends_with(" 0")));
            if busy.is_empty() && first == second && !first.is_empty() { Ok(()) } else { Err(format!("{busy:?}")) }
        });
    }
}

impl Deref for Hub {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

fn serve(data_dir: &Path, port: u16, flags: &[String]) -> Vec<String> {
    let own = ["serve".into(), format!("--data-dir={}", data_dir.display()), format!("--listen=127.0.0.1:{port}")];
    [&own, flags].concat()
}

fn connect(process: &mut Process, data_dir: &Path, port: u16) -> Api {
    let kubeconfig = data_dir.join("admin.kubeconfig");
    let names_this_port = || std::fs::read_to_string(&kubeconfig).is_ok_and(|text| text.contains(&format!(":{port}")));
    process.wait_until(|_| names_this_port() && Api::new(&kubeconfig).is_serving());
    Api::new(&kubeconfig)
}
