//! What kubectl accepts in a kubeconfig and of a server's certificate, flotilla accepts. Each case is tried on both.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_client::{Client, load_config};
use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

const PROBE: &str = "/api/v1/namespaces/default";

fn saved(directory: &Path, cluster: Value, user: Value) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "it", "preferences": {},
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": ""}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "unused", "user": {"auth-provider": {"name": "gcp", "config": null}}}, {"name": "it", "user": user}],
    });
    let path = directory.join(unique("kubeconfig"));
    fs::write(&path, config.to_string()).unwrap();
    path
}

#[track_caller]
fn both_connect(kubeconfig: &Path) {
    run(Command::new("kubectl").arg("--kubeconfig").arg(kubeconfig).args(["get", "--raw", PROBE]), "").ok();
    block_on(Client::new(load_config(Some(kubeconfig), None).unwrap()).unwrap().get(PROBE)).unwrap();
}

fn openssl(directory: &Path, arguments: &str) -> Output {
    run(Command::new("openssl").current_dir(directory).args(arguments.split(' ')), "")
}

fn cluster_of(server: &KubeApiserver) -> Value {
    let url = load_config(Some(&server.kubeconfig), None).unwrap().cluster_url.to_string();
    json!({"server": url, "certificate-authority": server.pki.ca})
}

/// For an account that may read namespaces.
fn token(server: &KubeApiserver) -> String {
    let name = unique("reader");
    server.kubectl(&["create", "serviceaccount", &name]).ok();
    server
        .kubectl(&[
            "create",
            "clusterrolebinding",
            &name,
            "--clusterrole=cluster-admin",
            &format!("--serviceaccount=default:{name}"),
        ])
        .ok();
    let token = server.kubectl(&["create", "token", &name]).ok();
    eventually("it has its role", || server.with_token(token.trim()).send("GET", PROBE, JSON, "").code == 200);
    token
}

#[test]
fn wrapped_base64_empty_fields_and_token_files_read_as_they_do_to_kubectl() {
    let (server, directory) = (KubeApiserver::shared(), scratch("kubeconfigs"));
    let wrapped = |path: &str| {
        let text = BASE64_STANDARD.encode(fs::read(path).unwrap());
        String::from_iter(text.as_bytes().chunks(64).map(|line| format!("{}\n", str::from_utf8(line).unwrap())))
    };
    let empty = json!({"certificate-authority": "", "proxy-url": "", "tls-server-name": ""});
    let cluster =
        merged(merged(cluster_of(server), empty), json!({"certificate-authority-data": wrapped(&server.pki.ca)}));
    let user = json!({
        "client-certificate-data": wrapped(&server.pki.cert), "client-key-data": wrapped(&server.pki.key),
        "token": "", "username": "", "password": "", "as": "", "client-key": "",
    });
    both_connect(&saved(&directory, cluster, user));

    fs::write(directory.join("token"), token(server).trim().to_owned() + "\n").unwrap();
    both_connect(&saved(&directory, cluster_of(server), json!({"tokenFile": "token", "client-certificate-data": ""})));
    both_connect(&saved(&directory, cluster_of(server), json!({"tokenFile": "absent", "token": token(server).trim()})));

    let numbered = saved(&directory, cluster_of(server), json!({"token": "t", "as": 1001}));
    run(Command::new("kubectl").arg("--kubeconfig").arg(&numbered).args(["config", "view"]), "").err();
    assert!(format!("{:#}", load_config(Some(&numbered), None).err().unwrap()).contains("its as must be text"));
}

#[test]
fn a_version_1_client_certificate_and_a_server_that_is_its_own_ca_are_accepted() {
    let directory = scratch("certificates");
    openssl(&directory, "req -x509 -newkey rsa:2048 -nodes -subj /CN=own -addext subjectAltName=DNS:own.test -keyout own.key -out own.crt").ok();
    let [cert, key] = ["own.crt", "own.key"].map(|name| directory.join(name).display().to_string());
    let server = KubeApiserver::start(&[&format!("--tls-sni-cert-key={cert},{key}:own.test,other")]);
    openssl(&directory, "req -new -newkey rsa:2048 -nodes -subj /O=system:masters/CN=old -keyout old.key -out request")
        .ok();
    let signing = format!("-in request -CA {} -CAkey {} -set_serial 1 -out old.crt", server.pki.ca, server.pki.ca_key);
    // From 3.2 on, OpenSSL makes version 1 only when asked.
    if !openssl(&directory, &format!("req -x509v1 -config /dev/null {signing}")).success {
        openssl(&directory, &format!("x509 -req {signing}")).ok();
    }
    let shown = openssl(&directory, "x509 -text -in old.crt").ok();
    assert!(shown.contains("Version: 1 "), "{shown}");
    let (cluster, user) = (
        merged(cluster_of(&server), json!({"certificate-authority": "own.crt", "tls-server-name": "own.test"})),
        json!({"client-certificate": "old.crt", "client-key": "old.key"}),
    );
    both_connect(&saved(&directory, cluster.clone(), user.clone()));

    let misnamed = saved(&directory, merged(cluster, json!({"tls-server-name": "other"})), user);
    let refusal = block_on(Client::new(load_config(Some(&misnamed), None).unwrap()).unwrap().get(PROBE)).unwrap_err();
    assert_eq!(flotilla_client::certificate_fault(&refusal), Some(flotilla_client::CertificateFault::WrongName));
}

#[test]
fn a_plugin_runs_once_and_again_after_a_401_whether_it_gives_a_token_or_a_certificate() {
    let server = KubeApiserver::shared();
    let pair = |pki: &Pki| json!({"clientCertificateData": fs::read_to_string(&pki.cert).unwrap(), "clientKeyData": fs::read_to_string(&pki.key).unwrap()});
    for (stale, good) in [
        (json!({"token": "revoked"}), json!({"token": token(server).trim()})),
        (pair(&Pki::generate()), pair(&server.pki)),
    ] {
        let directory = scratch("plugin");
        let offer = |status: &Value| {
            let answer =
                json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
            fs::write(directory.join("answer"), answer.to_string()).unwrap();
        };
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "sh",
            "args": ["-c", r#"echo >> "$PLACE/runs"; cat "$PLACE/answer""#], "env": [{"name": "PLACE", "value": directory}],
        });
        let (kubeconfig, runs) = (saved(&directory, cluster_of(server), json!({"exec": exec})), || {
            fs::read(directory.join("runs")).unwrap().len()
        });
        offer(&stale);
        let config = load_config(Some(&kubeconfig), None).unwrap();
        let clients = [config.clone(), config].map(|config| Client::new(config).unwrap());
        assert_eq!(runs(), 1);
        offer(&good);
        for client in clients.iter().cycle().take(4) {
            block_on(client.get(PROBE)).unwrap();
        }
        assert_eq!(runs(), 2);
        both_connect(&kubeconfig);
    }
}

#[test]
fn join_stores_no_proxy_of_the_operators_and_no_password_in_the_cluster() {
    let (hub, members) = (Hub::start(), Members::lease());
    let (own, kubeconfig) =
        (format!("HTTPS_PROXY=http://ann:s3cret@127.0.0.1:{}", free_port()), members[0].kubeconfig.to_str().unwrap());
    let mut join = Command::new("env");
    join.args([
        &own,
        env!("CARGO_BIN_EXE_flotilla"),
        "join",
        "east",
        "--cluster-kubeconfig",
        kubeconfig,
        "--kubeconfig",
    ]);
    assert!(run(join.arg(&hub.kubeconfig), "").ok().contains("joined and ready"));
    assert!(hub.get(&format!("{CLUSTERS}/east")).unwrap()["spec"]["proxyURL"].is_null());

    let mut config = load_config(Some(&members[0].kubeconfig), None).unwrap();
    config.proxy_url = Some("http://ann:s3cret@gate.example.com:3128".parse().unwrap());
    assert_eq!(flotilla_client::member_proxy_url(&config).unwrap(), "http://gate.example.com:3128/");
    assert_eq!(flotilla_client::member_secret_data("", &config)["proxyLogin"], BASE64_STANDARD.encode("ann:s3cret"));
}
