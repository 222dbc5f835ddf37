//! `flotilla ingress`, always with the credential that `deploy/ingress` gives it, in front of real HTTP servers.
//!
//! `fleet` has real members. The others write the hub's EndpointSlices themselves, for servers on loopback.

mod credential;
mod faults;
mod fleet;
mod gateway;
mod hosts;
mod origin;
mod protocols;
mod routing;
mod rules;
mod secured;
mod steering;

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use self::origin::Wire;
use crate::harness::scene::merged;
use crate::harness::{APPLY, Hub, Output, Process, eventually, free_port, path_of, run, scratch};

const VERSIONS: [&str; 2] = ["--http1.1", "--http2-prior-knowledge"];

struct Ingress {
    process: Process,
    http: u16,
    https: u16,
    metrics: u16,
    kubeconfig: String,
}

impl Ingress {
    fn start(hub: &Hub, flags: &[&str]) -> Self {
        Self::start_with(hub, flags, &[])
    }

    fn start_with(hub: &Hub, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        hub.apply(include_str!("../../../deploy/ingress/hub.yaml"));
        let kubeconfig = scratch("ingress").join("kubeconfig").display().to_string();
        let issue = ["kubeconfig", "--user=ingress", "--namespace=karmada-system", "--role=flotilla-ingress", "--out"];
        hub.flotilla(&[&issue[..], &[kubeconfig.as_str()]].concat()).ok();
        let [http, https, metrics] = [(); 3].map(|()| free_port());
        let ports = [("http", http), ("https", https), ("metrics", metrics)];
        let ports = ports.map(|(flag, port)| format!("--{flag}=127.0.0.1:{port}"));
        let own =
            ["ingress", "--threads=2", "--kubeconfig", &kubeconfig].into_iter().chain(ports.iter().map(String::as_str));
        let variables = Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}")));
        let start = variables.iter().map(String::as_str).chain([env!("CARGO_BIN_EXE_flotilla")]);
        let mut process = Process::start("env", start.chain(own).chain(flags.iter().copied()));
        process.wait_until(|process| process.log().contains("serving"));
        Self { process, http, https, metrics, kubeconfig }
    }

    /// Every host leads to this ingress.
    fn curl(&self, args: &[&str]) -> Output {
        let mut command = Command::new("curl");
        command.args(["--disable", "--silent", "--show-error", "--max-time", "30"]);
        let port = if args.iter().any(|arg| arg.starts_with("https:")) { self.https } else { self.http };
        run(command.arg("--connect-to").arg(format!("::127.0.0.1:{port}")).args(args), "")
    }

    /// Waits until every answer in a row is `wanted`: a body, or a status.
    #[track_caller]
    fn answers(&self, url: &str, wanted: &str) {
        eventually(&format!("{url} answers {wanted}"), || {
            let mut answers = (0..12).map(|_| Wire::open(self.http).get(url));
            answers.find(|(status, body)| body != wanted && status.to_string() != wanted).map_or(Ok(()), Err)
        });
    }
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 81}}})
}

/// Sends `HOST/PREFIX` to a Service.
fn route(name: &str, url: &str, service: &str) -> Value {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let paths = json!([{"pathType": "Prefix", "path": path, "backend": backend(service)}]);
    json!({
        "apiVersion": "networking.karmada.io/v1alpha1", "kind": "MultiClusterIngress",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"ingressClassName": "flotilla", "rules": [{"host": host, "http": {"paths": paths}}]},
    })
}

fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": annotations}}))
}

fn nginx(object: Value, annotations: &[(&str, &str)]) -> Value {
    let named = annotations.iter().map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value));
    annotated(object, named.collect())
}

fn put(hub: &Hub, object: &Value) {
    hub.send("PATCH", &format!("{}?fieldManager=test&force=true", path_of(object)), APPLY, object.to_string()).ok();
}

/// Says that a cluster has a pod of a Service, which it also makes. Returns the slice.
fn expose(hub: &Hub, service: &str, cluster: &str, address: SocketAddr) -> Value {
    let (metadata, ports) = (json!({"name": service, "namespace": "default"}), json!([{"name": "http", "port": 81}]));
    put(hub, &json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": ports}}));
    expose_via(hub, service, cluster, "Pods", address)
}

fn expose_via(hub: &Hub, service: &str, cluster: &str, via: &str, address: SocketAddr) -> Value {
    let labels = json!({
        "multicluster.kubernetes.io/service-name": service, "multicluster.kubernetes.io/source-cluster": cluster,
        "flotilla.io/via": via,
    });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": format!("{service}-{cluster}-{}", address.port()), "namespace": "default", "labels": labels},
        "ports": [{"name": "http", "port": address.port()}], "endpoints": [{"addresses": [address.ip()]}],
    });
    put(hub, &slice);
    slice
}

/// An address of ours on which nothing listens.
fn dead_end() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

#[track_caller]
fn warns(hub: &Hub, reason: &str, words: &str) {
    eventually(&format!("a {reason} warning says {words:?}"), || {
        let events = hub.get(&format!("/api/v1/events?fieldSelector=type%3DWarning,reason%3D{reason}")).unwrap();
        if events["items"].to_string().contains(words) { Ok(()) } else { Err(events.to_string()) }
    });
}
