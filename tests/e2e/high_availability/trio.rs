//! Three nodes on one machine. It plays systemd's part: runs each unit's `ExecStart`, and waits for `READY=1`.

use std::collections::HashMap;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Api, JSON, Output, Process, eventually, flotilla, free_port, run, scratch};

pub const ETCD: &str = "flotilla-etcd";
pub const PROXY: &str = "flotilla-proxy";
pub const SERVE: &str = "flotilla";
const NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Trio {
    dir: PathBuf,
    pub hosts: [&'static str; 3],
    /// The proxy's, the replica's, and etcd's for clients and for peers.
    pub ports: [u16; 4],
    services: HashMap<(usize, &'static str), Process>,
}

impl Trio {
    /// With nothing made yet.
    pub fn plan() -> Self {
        let hosts = ["127.0.0.11", "127.0.0.12", "127.0.0.13"];
        Self { dir: scratch("trio"), hosts, ports: [(); 4].map(|()| free_port()), services: HashMap::new() }
    }

    pub fn start() -> Self {
        let mut trio = Self::plan();
        trio.init(&[]).ok();
        (0..3).for_each(|node| drop(trio.install(node, &[]).ok()));
        trio.boot(&[0, 1, 2]);
        trio
    }

    pub fn init(&self, more: &[&str]) -> Output {
        let nodes = NAMES.iter().zip(self.hosts).map(|(name, host)| format!("--node={name}={host}"));
        let is_used = |flag: &&str| !flag.starts_with("etcd") || !more.contains(&"--etcd-servers");
        let ports = ["port", "replica-port", "etcd-client-port", "etcd-peer-port"].into_iter().filter(is_used);
        let ports = ports.zip(self.ports).map(|(flag, port)| format!("--{flag}={port}"));
        let args = Vec::from_iter(nodes.chain(ports));
        flotilla(
            &[&["init", "--out", &self.path("out")], &Vec::from_iter(args.iter().map(String::as_str))[..], more]
                .concat(),
        )
    }

    pub fn install(&self, node: usize, more: &[&str]) -> Output {
        let (bundle, root) = (self.path(&format!("out/{}", NAMES[node])), self.file(node, ""));
        flotilla(&[&["install", &bundle, "--root", &root], more].concat())
    }

    /// Starts those of the nodes' services that are not running, and waits until the hub is whole.
    pub fn boot(&mut self, nodes: &[usize]) {
        for unit in [ETCD, SERVE, PROXY] {
            self.start_units(nodes, unit);
        }
        eventually("the hub is whole", || {
            Some(self.status()).filter(|status| status.success).ok_or_else(|| self.status())
        });
    }

    pub fn start_units(&mut self, nodes: &[usize], unit: &'static str) {
        let mut starting = Vec::new();
        for &node in nodes {
            let Ok(text) = fs::read_to_string(self.file(node, &format!("etc/systemd/system/{unit}.service"))) else {
                continue;
            };
            if self.services.get_mut(&(node, unit)).is_some_and(Process::is_running) {
                continue;
            }
            let command = text.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
            let path = scratch("notify").join("socket");
            let (socket, variable) = (UnixDatagram::bind(&path).unwrap(), format!("NOTIFY_SOCKET={}", path.display()));
            socket.set_nonblocking(true).unwrap();
            self.services
                .insert((node, unit), Process::start("env", [&*variable].into_iter().chain(command.split(' '))));
            starting.push((node, socket));
        }
        for (node, socket) in starting {
            let mut state = [0; 7];
            self.service(node, unit).wait_until(|_| socket.recv(&mut state).is_ok() && state == *b"READY=1");
        }
    }

    pub fn service(&mut self, node: usize, unit: &'static str) -> &mut Process {
        self.services.get_mut(&(node, unit)).unwrap()
    }

    pub fn kill(&mut self, node: usize) {
        [ETCD, SERVE, PROXY].into_iter().for_each(|unit| self.service(node, unit).kill());
    }

    pub fn signal(&mut self, node: usize, signal: &str) {
        [ETCD, SERVE, PROXY].into_iter().for_each(|unit| self.service(node, unit).signal(signal));
    }

    /// Loses a node for good, and puts one at another address in its place, as the manual says to.
    pub fn replace(&mut self, node: usize) {
        self.init(&["--node=d=127.0.0.15", "--node=e=127.0.0.16"]).ok();
        assert!(flotilla(&["install", &self.path("out/d"), "--root", &self.path("d")]).err().contains("add none"));
        self.hosts[node] = "127.0.0.14";
        self.init(&[]).ok();
        let root = self.path("too-soon");
        let too_soon = flotilla(&["install", &self.path(&format!("out/{}", NAMES[node])), "--root", &root]);
        assert!(too_soon.err().contains("still runs at"));
        self.kill(node);
        fs::remove_dir_all(self.file(node, "")).unwrap();
        assert!(self.install(node, &[]).ok().contains("joins the running etcd"));
        for other in (0..3).filter(|other| *other != node) {
            let config = self.file(other, "etc/flotilla/serve.yaml");
            fs::write(&config, fs::read_to_string(&config).unwrap() + "backup-keep: 7\n").unwrap();
            assert!(self.install(other, &[]).ok().contains("serve.yaml"));
            assert!(fs::read_to_string(&config).unwrap().contains("backup-keep: 7"));
            self.service(other, PROXY).signal("HUP");
            self.service(other, SERVE).kill();
        }
        self.boot(&[0, 1, 2]);
    }

    pub fn move_etcd_leader(&self, node: usize) {
        eventually("etcd's leader moves", || self.etcdctl(&["move-leader", &self.etcd_id(node)]).success);
    }

    fn etcd_id(&self, node: usize) -> String {
        let members = self.etcdctl(&["member", "list"]).ok();
        members.lines().find(|line| line.contains(self.hosts[node])).unwrap().split(',').next().unwrap().into()
    }

    fn etcdctl(&self, args: &[&str]) -> Output {
        let mut command = Command::new("etcdctl");
        for (flag, file) in [("--cacert", "ca.crt"), ("--cert", "client.crt"), ("--key", "client.key")] {
            command.args([flag, &self.file(2, &format!("var/lib/flotilla/pki/etcd/{file}"))]);
        }
        let endpoints = self.hosts.map(|host| format!("https://{host}:{}", self.ports[2])).join(",");
        run(command.args(["--endpoints", &endpoints]).args(args), "")
    }

    pub fn leader(&self) -> usize {
        let leads = |node: &usize| {
            self.replica(*node).send("GET", "/flotilla/replica", JSON, "").body["store"]["leads"] == true
        };
        eventually("a replica leads", || (0..3).find(leads))
    }

    pub fn status(&self) -> Output {
        self.flotilla(&["status", "--nodes", &self.path("out/cluster.yaml")])
    }

    /// Runs a command with the kubeconfig that `init` wrote.
    pub fn flotilla(&self, args: &[&str]) -> Output {
        flotilla(&[args, &["--kubeconfig", &self.path("out/admin.kubeconfig")]].concat())
    }

    /// A client of one node's proxy.
    pub fn front(&self, node: usize) -> Api {
        self.client(node, self.ports[0])
    }

    pub fn replica(&self, node: usize) -> Api {
        self.client(node, self.ports[1])
    }

    fn client(&self, node: usize, port: u16) -> Api {
        let (text, path) =
            (fs::read_to_string(self.path("out/admin.kubeconfig")).unwrap(), scratch("client").join("config"));
        let first = format!("{}:{}", self.hosts[0], self.ports[0]);
        fs::write(&path, text.replace(&first, &format!("{}:{port}", self.hosts[node]))).unwrap();
        Api::new(&path)
    }

    /// A path on a node.
    pub fn file(&self, node: usize, path: &str) -> String {
        self.path(&format!("{}/{path}", NAMES[node]))
    }

    pub fn path(&self, path: &str) -> String {
        self.dir.join(path).display().to_string()
    }
}
