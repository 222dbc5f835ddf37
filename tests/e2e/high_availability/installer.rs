//! `init` and `install` themselves.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use super::trio::{PROXY, SERVE, Trio};
use crate::harness::{Api, Etcd, Hub, Pki, eventually, run};

/// Each file's mode, time and path.
fn inventory(dir: &str) -> String {
    run(Command::new("find").args([dir, "-type", "f", "-printf", "%m %T@ %P\\n"]), "").ok()
}

#[test]
fn the_units_verify_and_a_second_run_changes_nothing() {
    let trio = Trio::plan();
    let both = || {
        trio.init(&["--endpoint", "hub.example", "--tls-san", "other.example"]).ok();
        trio.install(0, &[]).ok()
    };
    both();
    let before = inventory(&trio.path(""));
    assert!(both().contains("up to date"));
    assert_eq!(inventory(&trio.path("")), before);
    let secrets =
        Vec::from_iter(before.lines().filter(|line| line.ends_with(".key") || line.ends_with("encryption.yaml")));
    // etcd has a user of its own, which reads that one key through the group.
    let is_private =
        |line: &&str| line.starts_with("600 ") || line.starts_with("640 ") && line.ends_with("/etcd/member.key");
    assert!(secrets.len() > 20 && secrets.iter().all(is_private), "{before}");
    assert!(fs::read_to_string(trio.path("out/admin.kubeconfig")).unwrap().contains("https://hub.example:"));

    let units = ["flotilla", "flotilla-etcd", "flotilla-proxy"]
        .map(|unit| trio.file(0, &format!("etc/systemd/system/{unit}.service")));
    let verdict = run(Command::new("systemd-analyze").arg("verify").args(units), "");
    // It only warns of a misspelt key, and it also speaks of the machine's own units.
    assert!(verdict.success && !verdict.stderr.contains("flotilla"), "{verdict:?}");
}

#[test]
fn install_refuses_before_it_writes() {
    let mut trio = Trio::plan();
    trio.init(&[]).ok();
    let taken = TcpListener::bind((trio.hosts[0], trio.ports[3])).unwrap();
    assert!(trio.install(0, &[]).err().contains("for etcd's peers, is in use"));
    drop(taken);
    assert!(trio.install(0, &["--etcd", "/bin/true"]).err().contains("does not say that it is etcd"));
    assert!(!Path::new(&trio.file(0, "")).exists());

    trio.install(0, &[]).ok();
    let installed = inventory(&trio.file(0, ""));
    fs::remove_dir_all(trio.path("out/shared.keys")).unwrap();
    assert!(trio.init(&[]).err().contains("--keys-from"));
    fs::remove_dir_all(trio.path("out")).unwrap();
    trio.init(&[]).ok();
    assert!(trio.install(0, &[]).err().contains("keys of another hub"));
    assert!(trio.init(&["--keys-from", &trio.file(0, "var/lib/flotilla")]).err().contains("never overwritten"));
    assert_eq!(inventory(&trio.file(0, "")), installed);

    // The keys on a node are enough to make the bundles again.
    fs::remove_dir_all(trio.path("out")).unwrap();
    trio.hosts[2] = "127.0.0.14";
    trio.init(&["--keys-from", &trio.file(0, "var/lib/flotilla")]).ok();
    assert!(trio.install(0, &[]).ok().contains("proxy.yaml"));
}

#[test]
fn an_existing_ca_and_etcd_are_used() {
    let (mut trio, ca, etcd_pki) = (Trio::plan(), Pki::generate(), Pki::generate());
    let etcd = Etcd::with_mtls(&etcd_pki);
    assert!(trio.init(&["--ca-cert", &ca.cert, "--ca-key", &ca.key]).err().contains("not the certificate of a CA"));
    let own_ca = ["--ca-cert", &ca.ca, "--ca-key", &ca.ca_key];
    let client = ["--etcd-cafile", &etcd_pki.ca, "--etcd-certfile", &etcd_pki.cert, "--etcd-keyfile", &etcd_pki.key];
    trio.init(&[&own_ca[..], &client, &["--etcd-servers", &etcd.url]].concat()).ok();
    trio.install(1, &["--etcd", "/absent"]).ok();
    [SERVE, PROXY].into_iter().for_each(|unit| trio.start_units(&[1], unit));

    let by_that_ca = Api::new(&ca.kubeconfig("own", &format!("https://{}:{}", trio.hosts[1], trio.ports[0])));
    assert!(by_that_ca.kubectl(&["get", "namespaces"]).ok().contains("default"));
    // The kubeconfig's first node is not there, and a write still gets through.
    trio.flotilla(&["kubeconfig", "--user", "ci", "--namespace", "default"]).ok();
}

#[test]
fn status_knows_a_single_hub_too() {
    let mut hub = Hub::start();
    let report = eventually("it leads", || Some(hub.flotilla(&["status"]).ok()).filter(|text| text.contains("leader")));
    assert!(report.contains("apiserver.crt"), "{report}");
    let read = |text: &str| flotilla_api::codec::yaml_documents(text.as_bytes()).unwrap().remove(0);
    let [json, yaml] = ["json", "yaml"].map(|format| read(&hub.flotilla(&["status", "-o", format]).ok()));
    assert_eq!(json, yaml);
    assert!(json["replicas"][0]["leads"] == true && json["problems"] == serde_json::json!([]), "{json}");

    hub.process.kill();
    let down = hub.flotilla(&["status", "-o", "json"]);
    let report = read(&down.stdout);
    assert!(report["replicas"][0]["state"] == "down" && report["replicas"][0]["leads"].is_null(), "{report}");
    assert!(down.err().contains("does not answer"));
}
