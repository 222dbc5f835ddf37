//! `flotilla estimator` on a real kube-apiserver, asked by real grpcurl and by a hub.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::scene::CLUSTERS;
use crate::harness::{
    Backend, Hub, KubeApiserver, Output, Pki, Process, eventually, flotilla, free_port, path_of, run,
};
use crate::scheduling::{aggregated, deployment, policy, reported_cluster, scheduled, shares};

const SERVICE: &str = "github.com.karmada_io.karmada.pkg.estimator.service.Estimator";

/// An estimator with mTLS, for a member whose three nodes have 1.5 CPUs free each.
struct Fragmented {
    member: KubeApiserver,
    estimator: Process,
    pki: Pki,
    port: u16,
}

impl Fragmented {
    fn start() -> Self {
        let member = KubeApiserver::start(&[]);
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "default", "name": "default"}});
        eventually("the default namespace exists", || member.get("/api/v1/namespaces/default"));
        member.create(&account);
        for name in ["a", "b", "c"] {
            let (metadata, status) =
                (json!({"name": name, "labels": {"host": name}}), json!({"allocatable": {"cpu": "4", "pods": "10"}}));
            member.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
            member.create(&pod(name, name, "2500m"));
        }
        let (pki, port) = (Pki::generate(), free_port());
        let flags = [
            "estimator".into(),
            "--cluster-name=east".into(),
            "--bind-address=127.0.0.1".into(),
            format!("--server-port={port}"),
            format!("--kubeconfig={}", member.kubeconfig.display()),
            format!("--grpc-auth-cert-file={}", pki.cert),
            format!("--grpc-auth-key-file={}", pki.key),
            format!("--grpc-client-ca-file={}", pki.ca),
        ];
        let this = Self { estimator: Process::start(env!("CARGO_BIN_EXE_flotilla"), flags), member, pki, port };
        let health = || this.grpcurl(Some(&this.pki), "grpc.health.v1.Health/Check", &json!({"service": SERVICE}));
        eventually("the estimator is healthy", || health().stdout.contains("\"SERVING\""));
        this
    }

    /// A hub that has the credentials to ask it.
    fn hub(&self, flags: &[&str]) -> Hub {
        let Pki { ca, cert, key, .. } = &self.pki;
        let tls = [
            "--scheduler-estimator-ca-file",
            ca,
            "--scheduler-estimator-cert-file",
            cert,
            "--scheduler-estimator-key-file",
            key,
        ];
        Hub::start_with(Backend::Embedded, &[flags, &tls].concat())
    }

    /// grpcurl is given no proto file, so it learns everything through reflection.
    fn grpcurl(&self, client: Option<&Pki>, method: &str, request: &Value) -> Output {
        let mut command = Command::new("grpcurl");
        command.args(["-emit-defaults", "-connect-timeout", "3", "-cacert", &self.pki.ca, "-d", "@"]);
        command.args(client.iter().flat_map(|pki| ["-cert", &pki.cert, "-key", &pki.key]));
        run(command.arg(format!("127.0.0.1:{}", self.port)).arg(method), &request.to_string())
    }

    /// The one number in the reply.
    fn ask(&self, method: &str, mut request: Value) -> Value {
        request["cluster"] = "east".into();
        let reply = self.grpcurl(Some(&self.pki), &format!("{SERVICE}/{method}"), &request).ok();
        serde_json::from_str::<Value>(&reply).unwrap().as_object().unwrap().values().next().unwrap().clone()
    }

    /// As of half an hour ago.
    fn refuse_a_pod_of_web(&self) {
        let mut stuck = pod("web-5d4f-x", "", "9");
        stuck["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d4f", "uid": "1", "controller": true}]);
        self.member.create(&stuck);
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(30);
        let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": format!("{since:.0}")});
        self.member.patch(&format!("{}/status", path_of(&stuck)), &json!({"status": {"conditions": [refusal]}}));
    }

    fn fit(&self, requirements: Value) -> Value {
        self.ask("MaxAvailableReplicas", json!({"replicaRequirements": requirements}))
    }
}

fn pod(name: &str, node: &str, cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}});
    let metadata = json!({"namespace": "default", "name": name});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": node, "containers": [container]}})
}

fn cpu(amount: &str) -> Value {
    json!({"resourceRequest": {"cpu": {"string": amount}}})
}

#[test]
fn grpcurl_learns_that_the_sum_fits_and_no_node_does() {
    let east = Fragmented::start();
    assert_eq!([east.fit(cpu("2")), east.fit(cpu("1")), east.fit(json!({}))], [0, 3, 27]);
    // Go's encoding of the Quantity "500m".
    assert_eq!(
        east.fit(json!({"resourceRequestBytes": {"cpu": "CgQ1MDBt"}, "nodeClaim": {"nodeSelector": {"host": "a"}}})),
        3
    );

    let component = |replicas, amount| json!({"replicas": replicas, "replicaRequirements": cpu(amount)});
    assert_eq!(
        east.ask("MaxAvailableComponentSets", json!({"components": [component(1, "1"), component(2, "500m")]})),
        2
    );
    let assumed = json!([{"components": [component(2, "1")]}]);
    assert_eq!(
        east.ask("MaxAvailableReplicas", json!({"replicaRequirements": cpu("1"), "assumedWorkloads": assumed})),
        1
    );

    east.member.delete("/api/v1/namespaces/default/pods/a?gracePeriodSeconds=0");
    eventually("the freed node counts", || east.fit(cpu("2")) == 2);
    east.member.kubectl(&["create", "quota", "small", "--hard=requests.cpu=3"]).ok();
    let mut in_default = cpu("2");
    in_default["namespace"] = "default".into();
    eventually("the quota counts", || east.fit(in_default.clone()) == 1);
    east.member.delete("/api/v1/namespaces/default/resourcequotas/small");

    east.refuse_a_pod_of_web();
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "default", "name": "web"});
    let stuck_for = |minutes: u64| {
        east.ask(
            "GetUnschedulableReplicas",
            json!({"resource": web, "unschedulableThreshold": minutes * 60_000_000_000}),
        )
    };
    eventually("the refused pod counts", || stuck_for(5) == 1);
    assert_eq!(stuck_for(60), 0);

    let (method, request) = (format!("{SERVICE}/MaxAvailableReplicas"), json!({"cluster": "east"}));
    for stranger in [None, Some(&Pki::generate())] {
        assert!(!east.grpcurl(stranger, &method, &request).success);
    }
    for (request, complaint) in [
        (json!({"cluster": "west"}), "serves the cluster \"east\""),
        (json!({"cluster": "east", "replicaRequirements": cpu("lots")}), "\"lots\" is not a quantity"),
    ] {
        let error = east.grpcurl(Some(&east.pki), &method, &request).err();
        assert!(error.contains("InvalidArgument") && error.contains(complaint), "{error}");
    }
}

#[test]
fn a_hub_believes_a_remote_estimator_until_it_hangs_and_then_the_summary() {
    let east = Fragmented::start();
    let hub = east.hub(&["--enable-scheduler-estimator", "--scheduler-estimator-timeout=2s"]);
    let metadata = json!({"namespace": "karmada-system", "name": "karmada-scheduler-estimator-east"});
    let spec = json!({"type": "ExternalName", "externalName": "localhost", "ports": [{"port": 10352, "targetPort": east.port}]});
    hub.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    reported_cluster(&hub, "east", "4500m");

    hub.create(&deployment("default", "web", 1, "2"));
    hub.create(&policy("default", "web", aggregated()));
    let refusal = eventually("the binding is refused", || {
        scheduled(&hub, "default", "web").filter(|one| one["status"] == "False")
    });
    assert_eq!(refusal["message"], "The clusters have room for 0 of 1 replicas. east: room for 0 more node by node.");

    east.estimator.signal("STOP");
    hub.patch("/apis/apps/v1/namespaces/default/deployments/web", &json!({"spec": {"replicas": 2}}));
    eventually("the summary is taken at its word", || shares(&hub, "default", "web") == "east=2");
}

#[test]
fn a_replica_that_stays_unschedulable_moves_to_a_cluster_with_room() {
    let east = Fragmented::start();
    let hub = east.hub(&["--descheduling-interval=200ms"]);
    reported_cluster(&hub, "east", "0");
    let address = json!({"flotilla.io/estimator-address": format!("127.0.0.1:{}", east.port)});
    hub.patch(&format!("{CLUSTERS}/east"), &json!({"metadata": {"annotations": address}}));
    reported_cluster(&hub, "west", "1");
    hub.create(&deployment("default", "web", 3, "1"));
    hub.create(&policy("default", "web", aggregated()));
    eventually("the estimator's room is used", || shares(&hub, "default", "web") == "east=3");

    east.refuse_a_pod_of_web();
    eventually("one replica has moved", || shares(&hub, "default", "web") == "east=2 west=1");
}

#[test]
fn an_estimator_that_would_be_open_or_broken_does_not_start() {
    let (pki, other) = (Pki::generate(), Pki::generate());
    let tls =
        |cert, key| vec!["--grpc-auth-cert-file", cert, "--grpc-auth-key-file", key, "--grpc-client-ca-file", &pki.ca];
    for (flags, complaint) in [
        (vec!["--bind-address", "0.0.0.0"], "will not serve plain text"),
        (tls(&pki.cert, &pki.key)[..4].to_vec(), "--grpc-client-ca-file"),
        (tls(&pki.key, &pki.key), "tls.key holds no certificate"),
        (tls(&pki.cert, &other.key), "check that the key is the certificate's"),
        (vec![], "cannot read absent.kubeconfig"),
    ] {
        let error = flotilla(
            &[&["estimator", "--cluster-name", "east", "--kubeconfig", "absent.kubeconfig"], &flags[..]].concat(),
        )
        .err();
        assert!(error.contains(complaint), "{flags:?}: {error}");
    }
}
