//! `flotilla certs` and `flotilla kubeconfig`, against a hub that is never restarted, with Go's TLS as the judge.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Api, Hub, JSON, Output, eventually, flotilla, run, scratch};

fn certs(hub: &Hub, args: &[&str]) -> Output {
    flotilla(&[&["certs"], args, &["--data-dir", hub.data_dir.to_str().unwrap()]].concat())
}

/// A client whose kubeconfig is `text`.
fn holder_of(text: impl AsRef<[u8]>) -> Api {
    let path = scratch("holder").join("kubeconfig");
    fs::write(&path, text).unwrap();
    Api::new(&path)
}

fn list_namespaces(api: &Api) -> Output {
    api.kubectl(&["get", "--raw", "/api/v1/namespaces"])
}

/// What Python has asked of a chain since 3.13.
fn verify_strictly(hub: &Hub, ca_pem: &[u8], leaf: &str, purpose: &str) {
    let (ca, bridge) = (scratch("trust").join("ca.crt"), hub.data_dir.join("pki/ca-bridge.crt"));
    fs::write(&ca, ca_pem).unwrap();
    let mut openssl = Command::new("openssl");
    openssl.args(["verify", "-x509_strict", "-purpose", purpose, "-CAfile"]).arg(ca);
    if bridge.exists() {
        openssl.arg("-untrusted").arg(bridge);
    }
    run(openssl.arg(hub.data_dir.join("pki").join(leaf)), "").ok();
}

#[test]
fn a_new_ca_cuts_off_nobody_until_the_old_one_is_dropped() {
    let hub = Hub::start();
    let old_ca = fs::read(hub.data_dir.join("pki/ca.crt")).unwrap();
    let old = holder_of(fs::read(&hub.kubeconfig).unwrap());
    verify_strictly(&hub, &old_ca, "apiserver.crt", "sslserver");
    verify_strictly(&hub, &old_ca, "admin.crt", "sslclient");
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"namespace": "default", "name": "t", "annotations": {"kubernetes.io/service-account.name": "default"}},
    });
    hub.create(&secret);
    let ca_in_secret =
        |api: &Api| Some(api.get("/api/v1/namespaces/default/secrets/t")?["data"]["ca.crt"].as_str()?.to_owned());
    let first = eventually("the Secret is filled", || ca_in_secret(&old));

    assert!(certs(&hub, &["rotate-ca", "--finish"]).err().contains("no rotation"));
    assert!(certs(&hub, &["rotate-ca"]).ok().contains("ca-bridge.crt"));
    let new = holder_of(fs::read(&hub.kubeconfig).unwrap());
    list_namespaces(&old).ok();
    list_namespaces(&new).ok();
    verify_strictly(&hub, &old_ca, "apiserver.crt", "sslserver");
    eventually("token Secrets hold the new CA", || ca_in_secret(&new).filter(|ca| *ca != first));

    certs(&hub, &["rotate-ca", "--finish"]).ok();
    list_namespaces(&new).ok();
    assert!(list_namespaces(&old).err().contains("unknown authority"));
    assert!(old.kubectl(&["get", "--raw", "/api", "--insecure-skip-tls-verify"]).err().contains("logged in"));
    eventually("its open connection has been closed too", || old.send("GET", "/api", JSON, "").code != 200);
}

#[test]
fn a_renewal_is_served_at_once() {
    let hub = Hub::start();
    let serving = || fs::read_to_string(hub.data_dir.join("pki/apiserver.crt")).unwrap();
    let (before, old) = (serving(), holder_of(fs::read(&hub.kubeconfig).unwrap()));
    certs(&hub, &["renew"]).ok();
    let shown =
        run(Command::new("openssl").args(["s_client", "-connect", hub.url().trim_start_matches("https://")]), "");
    assert!(serving() != before && shown.stdout.contains(&serving()));
    list_namespaces(&hub).ok();
    list_namespaces(&old).ok();
}

#[test]
fn a_pipelines_kubeconfig_reaches_one_namespace_until_it_is_revoked() {
    let hub = Hub::start();
    hub.kubectl(&["create", "namespace", "shop"]).ok();
    let command =
        |flags: &[&str]| hub.flotilla(&[&["kubeconfig", "--user", "ci", "--namespace", "shop"], flags].concat());
    // Nothing dials this address: the command checks the name against the hub that it already reaches.
    let public = ["--server", "https://203.0.113.7:32443", "--ttl", "30d"];
    assert!(command(&public).err().contains("flotilla certs add-san 203.0.113.7"));
    assert!(command(&["--role", "edti"]).err().contains("no ClusterRole"));
    assert!(hub.get("/api/v1/namespaces/shop/serviceaccounts/ci").is_none());
    certs(&hub, &["add-san", "203.0.113.7"]).ok();
    assert!(command(&public).ok().contains("https://203.0.113.7:32443"));

    let pipeline = holder_of(command(&[]).ok());
    pipeline.kubectl(&["create", "configmap", "release"]).ok();
    assert!(hub.get("/api/v1/namespaces/shop/configmaps/release").is_some());
    assert!(pipeline.kubectl(&["get", "configmaps", "-n", "default"]).err().contains("Forbidden"));
    command(&["--revoke"]).ok();
    command(&[]).ok();
    assert_eq!(pipeline.send("GET", "/api", JSON, "").code, 401);
}
