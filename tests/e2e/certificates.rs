//! `flotilla certs` and `flotilla kubeconfig`, against a hub that is never restarted, with Go's TLS as the judge.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Api, Etcd, Hub, JSON, Output, Pki, eventually, flotilla, run, scratch};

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
        "metadata": {"namespace": "default", "name": "t", "annotations": {"kubernetes.io/service-account.name": "ci"}},
    });
    hub.kubectl(&["create", "serviceaccount", "ci"]).ok();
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
fn a_token_and_its_watches_end_with_its_key_and_a_token_secret_is_filled_again() {
    let hub = Hub::start();
    hub.kubectl(&["create", "serviceaccount", "ci"]).ok();
    hub.kubectl(&["create", "rolebinding", "ci", "--clusterrole=view", "--serviceaccount=default:ci"]).ok();
    hub.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"namespace": "default", "name": "t", "annotations": {"kubernetes.io/service-account.name": "ci"}},
    }));
    let issue = || hub.with_token(hub.kubectl(&["create", "token", "ci"]).ok().trim());
    let stored = || hub.kubectl(&["get", "secret", "t", "-o", "go-template={{.data.token | base64decode}}"]);
    let lasting = hub.with_token(&eventually("the Secret is filled", || Some(stored()).filter(|it| it.success)).stdout);
    let (old, maps) = (issue(), "/api/v1/namespaces/default/configmaps");
    let works = |api: &Api| api.send("GET", maps, JSON, "").code == 200;

    assert!(certs(&hub, &["rotate-ca", "--keys=etcd"]).err().contains("--ssh"));
    certs(&hub, &["rotate-ca", "--keys=token,front-proxy"]).ok();
    let (new, watch) = (issue(), old.watch(maps));
    assert_eq!([&old, &lasting, &new].map(works), [true; 3]);
    let published = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    let proxy_cas =
        || hub.get(published).unwrap()["data"]["requestheader-client-ca-file"].to_string().matches("BEGIN").count();
    eventually("aggregated servers are told of both CAs", || proxy_cas() == 2);

    certs(&hub, &["rotate-ca", "--finish"]).ok();
    let began = std::time::Instant::now();
    watch.for_each(drop);
    assert!(began.elapsed().as_secs() < 55, "the watch was only given up on");
    eventually("only the new token works", || [&old, &lasting, &new].map(works) == [false, false, true]);
    eventually("the Secret has one that works", || works(&hub.with_token(&stored().ok())));
    eventually("the old front proxy's CA is gone", || proxy_cas() == 1);
}

#[test]
fn a_renewal_is_served_at_once_by_the_hub_and_by_etcd() {
    let data_dir = scratch("hub").join("data");
    let file = |name: &str| format!("{}/pki/{name}", data_dir.display());
    flotilla_pki::open_etcd(file("etcd").as_ref(), &["127.0.0.1".parse().unwrap()]).unwrap();
    let [ca, ca_key, cert, key] = ["etcd/ca.crt", "etcd/ca.key", "etcd/member.crt", "etcd/member.key"].map(file);
    let mut etcd = Etcd::with_mtls(&Pki { ca, ca_key, cert, key });
    let flags = [("cafile", "etcd/ca.crt"), ("certfile", "etcd/client.crt"), ("keyfile", "etcd/client.key")];
    let flags = flags.map(|(flag, name)| format!("--etcd-{flag}={}", file(name)));
    let hub = Hub::start_in(data_dir.clone(), [&flags[..], &[format!("--etcd-servers={}", etcd.url)]].concat());
    let old = holder_of(fs::read(&hub.kubeconfig).unwrap());

    let stored = || ["apiserver.crt", "etcd/member.crt"].map(|name| fs::read_to_string(file(name)).unwrap());
    let before = stored();
    certs(&hub, &["renew"]).ok();
    for ((url, before), after) in [hub.url(), etcd.url.clone()].iter().zip(before).zip(stored()) {
        let mut client = Command::new("openssl");
        client.args(["s_client", "-connect", url.trim_start_matches("https://")]);
        assert!(after != before && run(&mut client, "").stdout.contains(&after), "{url}");
    }
    etcd.restart();
    eventually("the hub is back on etcd", || hub.is_ready());
    list_namespaces(&hub).ok();
    list_namespaces(&old).ok();
}

#[test]
fn a_version_1_certificate_counts_only_if_our_ca_signed_it() {
    let (hub, foreign, dir) = (Hub::start(), Pki::generate(), scratch("version1"));
    let openssl = |line: &str, stdin| run(Command::new("openssl").current_dir(&dir).args(line.split(' ')), stdin);
    let ours = format!("-CA {0}/pki/ca.crt -CAkey {0}/pki/ca.key", hub.data_dir.display());
    let theirs = format!("-CA {} -CAkey {}", foreign.ca, foreign.ca_key);
    for key in ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"] {
        openssl(&format!("req -new -newkey {key} -nodes -keyout key -subj /CN=jane -out request"), "").ok();
        for (ca, status) in [(&ours, "200 OK"), (&theirs, "401 Unauthorized")] {
            let signing = format!("-in request {ca} -set_serial 1 -out cert");
            // From 3.2 on, OpenSSL makes version 1 only when asked.
            if !openssl(&format!("req -x509v1 -config /dev/null {signing}"), "").success {
                openssl(&format!("x509 -req {signing}"), "").ok();
            }
            assert!(openssl("x509 -in cert -text", "").ok().contains("Version: 1"));
            for version in ["-tls1_2", "-tls1_3"] {
                let address = hub.url().replace("https://", "");
                let client = format!("s_client -quiet {version} -cert cert -key key -connect {address}");
                let reply = openssl(&client, "GET /api HTTP/1.0\r\n\r\n");
                assert!(reply.stdout.contains(status), "{key} {version}: {reply:?}");
            }
        }
    }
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
