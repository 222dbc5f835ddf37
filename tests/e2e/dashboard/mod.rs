//! `flotilla dashboard`: who may read it, and what real Chromium makes of it.

mod access;
mod page;

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::*;

const BINARY: &str = env!("CARGO_BIN_EXE_flotilla");

struct Dashboard {
    process: Process,
    /// Such as `http://127.0.0.1:1234`.
    origin: String,
}

impl Dashboard {
    fn start(kubeconfig: &Path, flags: &[&str]) -> Self {
        let args = ["dashboard", "--no-browser", "--kubeconfig", kubeconfig.to_str().unwrap()];
        Self::of(Process::start(BINARY, [&args[..], flags].concat()))
    }

    fn of(mut process: Process) -> Self {
        process.wait_until(|process| process.log().contains("Ctrl-C"));
        let mut dashboard = Self { process, origin: String::new() };
        dashboard.origin = dashboard.link().split_once("/#").unwrap().0.into();
        dashboard
    }

    /// The latest that it has printed.
    fn link(&self) -> String {
        self.process.log().split_whitespace().rfind(|word| word.contains("/#token=")).unwrap().into()
    }

    fn token(&self) -> String {
        self.link().split_once("token=").unwrap().1.into()
    }

    fn send(&self, method: &str, path: &str, secret: &str, headers: &[(&str, &str)]) -> Reply {
        let bearer = format!("Bearer {secret}");
        let headers = [&[("authorization", bearer.as_str())][..], headers].concat();
        plain_http(method, &format!("{}{path}", self.origin), &headers, "")
    }

    fn key(&self) -> String {
        self.send("POST", "/api/key", &self.token(), &[]).ok()["key"].as_str().unwrap().into()
    }
}

/// A namespace with this many ConfigMaps, `map-00` and on, under a policy that no cluster meets.
fn unplaced(hub: &Hub, namespace: &str, count: usize) {
    hub.create(&scene::namespace(namespace));
    let object = |api_version: &str, kind: &str, name: &str| -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}})
    };
    (0..count).for_each(|n| drop(hub.create(&object("v1", "ConfigMap", &format!("map-{n:02}")))));
    let spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}});
    hub.create(&scene::merged(object("policy.karmada.io/v1alpha1", "PropagationPolicy", "all"), json!({"spec": spec})));
}
