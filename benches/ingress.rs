//! `flotilla ingress` beside nginx: one worker each, the same wrk in front and the same nginx behind.
//!
//! Both keep their connections to the origin open, set the same `X-Forwarded-*` headers, and write a buffered access log.
//! It needs Linux, and Debian's `nginx` and `wrk`.

mod common;

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_client::{Client, collection_path, load_config};
use serde_json::{Value, json};

use self::common::{HOSTS, LOADS, ORIGIN_PORT, Server, binary, compare, origin, scratch, start_nginx};

const HOST: &str = HOSTS[2];
/// From a server's plain port to the one with TLS.
const TLS_OFFSET: u16 = 10;

fn main() -> Result<()> {
    let scratch = scratch()?;
    let dir = scratch.path();
    let identity = rcgen::generate_simple_self_signed(["shop.test".into()])?;
    let (cert, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    fs::write(dir.join("tls.pem"), format!("{cert}{key}"))?;

    let (_origin, _hub) = (origin(dir, 1024)?, hub(dir)?);
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    tokio::runtime::Runtime::new()?.block_on(describe(dir, &cert, &key))?;
    let servers = [ingress(dir)?, nginx(dir)?];
    let plain = LOADS.map(|(title, path, flags)| (title, "http", 0, path, flags));
    let secure = ("Small requests on open TLS connections", "https", TLS_OFFSET, "/", &["-c64"][..]);
    for (title, scheme, offset, path, flags) in plain.into_iter().chain([secure]) {
        let flags = [flags, &["-HHost: shop.test"]].concat();
        compare(title, &servers, |port| format!("{scheme}://{HOST}:{}{path}", port + offset), &flags)?;
    }
    Ok(())
}

fn hub(dir: &Path) -> Result<Server> {
    let (port, mut command) = (ORIGIN_PORT + 4, binary());
    command.args(["serve", &format!("--listen={HOST}:{port}"), "--data-dir"]).arg(dir.join("hub"));
    Server::spawn("hub", port, command.stdout(Stdio::null()))
}

/// Tells the hub about the origin, as a member would, and routes to it.
async fn describe(dir: &Path, cert: &str, key: &str) -> Result<()> {
    let hub = connect(&dir.join("hub/admin.kubeconfig")).await?;
    let labels = json!({
        "multicluster.kubernetes.io/service-name": "web", "multicluster.kubernetes.io/source-cluster": "east",
        "flotilla.io/via": "Pods",
    });
    let endpoints = HOSTS.map(|host| json!({"addresses": [host]}));
    let paths =
        json!([{"pathType": "Prefix", "path": "/", "backend": {"service": {"name": "web", "port": {"number": 80}}}}]);
    // wrk sends no name with SNI, and the rule with no host puts the certificate there too.
    let rules = json!([{"host": "shop.test", "http": {"paths": paths}}, {}]);
    let objects: [(&str, &str, Value); 4] = [
        ("v1", "services", json!({"spec": {"ports": [{"port": 80}]}})),
        ("v1", "secrets", json!({"stringData": {"tls.crt": cert, "tls.key": key}})),
        (
            "discovery.k8s.io/v1",
            "endpointslices",
            json!({"addressType": "IPv4", "ports": [{"port": ORIGIN_PORT}], "endpoints": endpoints}),
        ),
        (
            "networking.karmada.io/v1alpha1",
            "multiclusteringresses",
            json!({"spec": {"ingressClassName": "flotilla", "rules": rules, "tls": [{"secretName": "web"}]}}),
        ),
    ];
    for (api_version, plural, mut object) in objects {
        let annotations = json!({"nginx.ingress.kubernetes.io/ssl-redirect": "false"});
        object["metadata"] = json!({"name": "web", "labels": labels, "annotations": annotations});
        hub.create(&collection_path(api_version, plural, "default"), &object).await?;
    }
    Ok(())
}

/// The hub listens a moment before it is ready.
async fn connect(kubeconfig: &Path) -> Result<Client> {
    let attempt = async || {
        let hub = Client::new(load_config(Some(kubeconfig), None)?)?;
        hub.get("/api/v1/namespaces/default").await.map(|_| hub).context("the hub did not start")
    };
    for _ in 0..100 {
        if let Ok(hub) = attempt().await {
            return Ok(hub);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    attempt().await
}

fn ingress(dir: &Path) -> Result<Server> {
    let (port, mut command) = (ORIGIN_PORT + 5, binary());
    command.args([
        "ingress",
        "--threads=1",
        &format!("--http={HOST}:{port}"),
        &format!("--https={HOST}:{}", port + TLS_OFFSET),
    ]);
    command.arg("--access-log").arg(dir.join("flotilla.log")).arg("--kubeconfig").arg(dir.join("hub/admin.kubeconfig"));
    Server::spawn("flotilla", port, &mut command)
}

fn nginx(dir: &Path) -> Result<Server> {
    let (port, root) = (ORIGIN_PORT + 6, dir.display());
    let servers = HOSTS.map(|host| format!("server {host}:{ORIGIN_PORT};")).concat();
    let config = format!(
        "events {{ worker_connections 4096; multi_accept on; }}
        http {{
            access_log {root}/nginx.log combined buffer=64k flush=1s;
            keepalive_requests 100000000;
            upstream origin {{ {servers} keepalive 256; keepalive_requests 100000000; }}
            server {{
                listen {HOST}:{port} backlog=4096; listen {HOST}:{} ssl backlog=4096; server_name shop.test;
                ssl_certificate {root}/tls.pem; ssl_certificate_key {root}/tls.pem; ssl_protocols TLSv1.3;
                location / {{
                    proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection '';
                    proxy_buffers 8 64k; proxy_max_temp_file_size 0;
                    proxy_set_header Host $http_host; proxy_set_header X-Real-IP $remote_addr;
                    proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
                    proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Port $server_port;
                }}
            }}
        }}",
        port + TLS_OFFSET
    );
    start_nginx("nginx", port, dir, &config)
}
