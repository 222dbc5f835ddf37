//! A hub that sends seeded changes to two members, each behind a meddler, and remembers what they should hold.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::faults::choices;
use crate::faults::meddler::Meddler;
use crate::harness::scene::{CLUSTERS, condition, namespace};
use crate::harness::{Api, Hub, MERGE, Process, PullAgent, eventually, path_of, scratch, unique};

/// So that any failed check shows on the Cluster.
const AT_ONCE: [&str; 2] = ["--cluster-failure-threshold=0s", "--cluster-success-threshold=0s"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Push,
    Pull,
}

pub struct Rig {
    pub hub: Hub,
    pub ns: String,
    pub mode: Mode,
    pub faulty: Side,
    pub healthy: Side,
    /// The value in each ConfigMap on the hub. No name is used twice.
    pub wanted: BTreeMap<String, String>,
    pub operations: usize,
    pub random: StdRng,
    _agent: Option<Process>,
}

pub struct Side {
    pub cluster: String,
    /// The member itself, past the meddler.
    pub api: Api,
    pub meddler: Arc<Meddler>,
    /// Of each copy that has been seen there.
    pub uids: BTreeMap<String, String>,
}

impl Rig {
    /// Returns once both members hold a first few copies.
    pub fn new(members: [&Api; 2], mode: Mode, actor: u64) -> Self {
        let (hub, ns) = (Hub::start_with(crate::harness::Backend::Embedded, &AT_ONCE), unique("faults"));
        let [faulty, healthy] = members.map(Side::new);
        healthy.push_from(&hub);
        let agent = match mode {
            Mode::Push => {
                faulty.push_from(&hub);
                None
            }
            Mode::Pull => Some(faulty.pull_from(&hub)),
        };
        let (wanted, random) = (BTreeMap::new(), choices(actor));
        let mut rig = Self { hub, ns, mode, faulty, healthy, wanted, operations: 0, random, _agent: agent };
        for side in [&rig.faulty, &rig.healthy] {
            eventually("it is ready", || rig.condition_of(side, "Ready")["status"] == "True");
        }
        rig.hub.create(&namespace(&rig.ns));
        rig.hub.create(&json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
            "metadata": {"name": "all", "namespace": rig.ns},
            "spec": {
                "resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}],
                "placement": {"clusterTolerations": [{"operator": "Exists"}]},
            },
        }));
        (0..5).for_each(|_| rig.create());
        rig.settle();
        rig
    }

    /// A deletion, an update and a creation on the hub, an edit of a copy in the faulty member, and a few more of those.
    pub fn churn(&mut self) {
        let more = Vec::from_iter((0..3).map(|_| self.random.random_range(0..4)));
        for step in (0..4).chain(more) {
            let name = self.wanted.keys().choose(&mut self.random).unwrap().clone();
            match step {
                0 if self.wanted.len() > 4 => self.delete(&name),
                1 => self.update(&name),
                2 => self.tamper(&name),
                _ => self.create(),
            }
        }
    }

    pub fn create(&mut self) {
        self.create_named(&format!("copy-{}", self.operations));
    }

    pub fn create_named(&mut self, name: &str) {
        let object = self.next_version(name);
        self.hub.create(&object);
    }

    pub fn update(&mut self, name: &str) {
        let object = self.next_version(name);
        self.hub.patch(&path_of(&object), &object);
    }

    pub fn delete(&mut self, name: &str) {
        self.operations += 1;
        self.wanted.remove(name);
        self.hub.delete(&self.path(name));
    }

    /// Only a working watch shows this to the agent. The copy may not have arrived yet.
    pub fn tamper(&mut self, name: &str) {
        self.operations += 1;
        let patch = json!({"data": {"value": format!("tampered-{}", self.operations)}});
        self.faulty.api.send("PATCH", &self.path(name), MERGE, patch.to_string());
    }

    fn next_version(&mut self, name: &str) -> Value {
        self.operations += 1;
        self.wanted.insert(name.into(), self.operations.to_string());
        let metadata = json!({"name": name, "namespace": self.ns});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": self.wanted[name]}})
    }

    pub fn any_name(&self) -> String {
        self.wanted.keys().next().unwrap().clone()
    }

    pub fn path(&self, name: &str) -> String {
        format!("/api/v1/namespaces/{}/configmaps/{name}", self.ns)
    }

    /// The ConfigMaps of this rig that a server holds, by name.
    pub fn held_by(&self, api: &Api) -> BTreeMap<String, Value> {
        let list = api.get(self.path("").trim_end_matches('/')).unwrap();
        let named = |copy: &Value| (copy["metadata"]["name"].as_str().unwrap().to_owned(), copy.clone());
        list["items"].as_array().unwrap().iter().map(named).collect()
    }

    pub fn condition_of(&self, side: &Side, kind: &str) -> Value {
        condition(&self.hub.get(&format!("{CLUSTERS}/{}", side.cluster)).unwrap(), kind).clone()
    }
}

impl Side {
    fn new(api: &Api) -> Self {
        let meddler = Arc::new(Meddler::start(api));
        Self { cluster: unique("member"), api: api.clone(), meddler, uids: BTreeMap::new() }
    }

    /// What `flotilla join` does, less the impersonator, over whose role the hubs that share a member would fight.
    fn push_from(&self, hub: &Hub) {
        let metadata = json!({"name": self.cluster, "namespace": "default"});
        self.api.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        self.api.create(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": self.cluster},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": self.cluster, "namespace": "default"}],
        }));
        let kubeconfig: Value = serde_json::from_slice(&fs::read(&self.meddler.kubeconfig).unwrap()).unwrap();
        let authority = &kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"];
        let data = json!({"caBundle": authority, "token": self.new_token()});
        hub.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}));
        let id = &self.api.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"];
        hub.create(&json!({
            "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": self.cluster},
            "spec": {"syncMode": "Push", "id": id, "apiEndpoint": self.meddler.url, "secretRef": metadata},
        }));
    }

    fn pull_from(&self, hub: &Hub) -> Process {
        let (member, credential) = (Api::new(&self.meddler.kubeconfig), scratch("agent").join("credential"));
        let stored = ["--credential", credential.to_str().unwrap()];
        PullAgent::register(
            &hub.flotilla(&["token", "create", "--cluster-name", &self.cluster]).ok(),
            &member,
            &stored,
        )
        .ok();
        PullAgent::run(hub, &self.cluster, &member, &[stored, AT_ONCE].concat())
    }

    /// In base64.
    pub fn new_token(&self) -> String {
        let path = format!("/api/v1/namespaces/default/serviceaccounts/{}/token", self.cluster);
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        let issued = self.api.send("POST", &path, crate::harness::JSON, request.to_string()).ok();
        BASE64_STANDARD.encode(issued["status"]["token"].as_str().unwrap())
    }
}
