//! Real Kubernetes servers. They take seconds and much CPU to start, so tests share them: use
//! `unique` names there, and expect other tests' objects.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::kubelet::Kubelet;
use super::{Api, Etcd, Pki, Process, free_port, unique};

/// Where `scripts/get-tools oldest-kubernetes` puts it.
const OLDEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/oldest/bin");
const CONTROLLERS: &str = "serviceaccount-token,serviceaccount,namespace,garbagecollector,clusterrole-aggregation,\
                           deployment,replicaset,statefulset,daemonset,job,endpointslice,ttl-after-finished,\
                           horizontalpodautoscaling";

/// A kube-apiserver with no controllers. Derefs to its administrator's client.
pub struct KubeApiserver {
    pub pki: Pki,
    pub process: Process,
    api: Api,
}

/// A cluster with controllers and two nodes, whose pods are reported as running.
pub struct Member {
    pub name: String,
    number: u8,
    directory: &'static str,
    server: KubeApiserver,
    /// `None` while it is stopped.
    running: Option<(Process, Kubelet)>,
}

/// The two shared members, `cluster-1` and `cluster-2`, held by one test at a time.
pub struct Members(MutexGuard<'static, [Member; 2]>);

impl KubeApiserver {
    /// One that runs to the end of all tests, which may use it at the same time.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<KubeApiserver> = LazyLock::new(|| KubeApiserver::start(&[]));
        &SHARED
    }

    /// One of the caller's own. Its flags win over the defaults.
    pub fn start(flags: &[&str]) -> Self {
        Self::launch("", "kube", &Etcd::shared_url(), flags).once_ready()
    }

    /// One on an etcd of the caller's own.
    pub fn start_on(etcd: &Etcd) -> Self {
        Self::launch("", "kube", &etcd.url, &[]).once_ready()
    }

    /// Kills it if it runs, and starts it again at the same address.
    pub fn restart(&mut self) {
        self.process.restart();
        self.wait_until_ready();
    }

    fn once_ready(mut self) -> Self {
        self.wait_until_ready();
        self
    }

    /// `directory` holds the program. With an empty one, it is found on PATH.
    fn launch(directory: &str, name: &str, etcd: &str, flags: &[&str]) -> Self {
        let (pki, port) = (Pki::generate(), free_port());
        let own = [
            format!("--etcd-servers={etcd}"),
            format!("--etcd-prefix={}", unique("/kube")),
            format!("--secure-port={port}"),
            format!("--tls-cert-file={}", pki.cert),
            format!("--tls-private-key-file={}", pki.key),
            format!("--client-ca-file={}", pki.ca),
            format!("--service-account-key-file={}", pki.cert),
            format!("--service-account-signing-key-file={}", pki.key),
        ];
        let common = [
            "--bind-address=127.0.0.1",
            // It refuses to advertise loopback. With no reconciler, this address is never used.
            "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
            "--service-cluster-ip-range=10.96.0.0/12",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--enable-priority-and-fairness=false",
            "--allow-privileged=true",
        ];
        let process = Process::start(
            Path::new(directory).join("kube-apiserver"),
            own.iter().map(String::as_str).chain(common).chain(flags.iter().copied()),
        );
        let api = Api::new(&pki.kubeconfig(name, &format!("https://127.0.0.1:{port}")));
        Self { pki, process, api }
    }

    fn wait_until_ready(&mut self) {
        let api = &self.api;
        self.process.wait_until(|_| api.is_ready() && api.get("/api/v1/namespaces/default").is_some());
    }
}

impl Member {
    /// One of the caller's own, with the oldest Kubernetes that a member may run.
    pub fn oldest() -> Self {
        let mut member = Self::launch(OLDEST, 3);
        member.start();
        member
    }

    fn launch(directory: &'static str, number: u8) -> Self {
        let name = format!("cluster-{number}");
        let services = format!("--service-cluster-ip-range=10.{}.0.0/16", 100 + number);
        Self {
            server: KubeApiserver::launch(directory, &name, &Etcd::shared_url(), &[&services]),
            name,
            number,
            directory,
            running: None,
        }
    }

    /// Makes it unreachable, as a crash would. Its data stays.
    pub fn stop(&mut self) {
        self.running = None;
        self.server.process.kill();
    }

    /// Brings it back at the same address, if it was stopped.
    pub fn start(&mut self) {
        if self.running.is_some() {
            return;
        }
        if !self.server.process.is_running() {
            self.server.process.restart();
        }
        self.server.wait_until_ready();
        let pki = &self.server.pki;
        let controllers = Process::start(
            Path::new(self.directory).join("kube-controller-manager"),
            [
                &format!("--kubeconfig={}", self.kubeconfig.display()),
                &format!("--controllers={CONTROLLERS}"),
                &format!("--root-ca-file={}", pki.ca),
                &format!("--service-account-private-key-file={}", pki.key),
                "--horizontal-pod-autoscaler-sync-period=1s",
                "--secure-port=0",
                "--leader-elect=false",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            ],
        );
        let kubelet = Kubelet::start(self.server.api.clone(), self.number);
        let (controllers, _) = self.running.insert((controllers, kubelet));
        // A new namespace gets its service account once the controllers work.
        let (api, probe) = (&self.server.api, unique("probe"));
        api.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": probe}}));
        controllers.wait_until(|_| api.get(&format!("/api/v1/namespaces/{probe}/serviceaccounts/default")).is_some());
    }
}

impl Members {
    /// Waits for its turn. Both members are running, whatever the last holder did.
    pub fn lease() -> Self {
        static PAIR: LazyLock<Mutex<[Member; 2]>> =
            LazyLock::new(|| Mutex::new([1, 2].map(|number| Member::launch("", number))));
        let mut members = Self(PAIR.lock());
        members.iter_mut().for_each(Member::start);
        members
    }

    /// For a test that counts room: without the pods that earlier holders have left on the nodes.
    pub fn lease_empty() -> Self {
        let members = Self::lease();
        for member in members.iter() {
            let kinds = "cronjobs,deployments,statefulsets,daemonsets,jobs,replicasets,replicationcontrollers,pods";
            super::eventually("no pod is left", || {
                member.kubectl(&["delete", kinds, "--all", "--all-namespaces", "--wait=false"]);
                let running = "--field-selector=status.phase!=Succeeded,status.phase!=Failed";
                let left = member.kubectl(&["get", "pods", "--all-namespaces", running, "-o", "name"]).ok();
                if left.is_empty() { Ok(()) } else { Err(left) }
            });
        }
        members
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        for member in self.iter() {
            member.server.process.report_on_failure();
        }
    }
}

impl Deref for KubeApiserver {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Deref for Member {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.server
    }
}

impl Deref for Members {
    type Target = [Member; 2];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Members {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
