//! `flotilla ingress` beside nginx and HAProxy, and then with 5,000 routes. `-- loads` or `-- routes` runs one part.
//!
//! Each has one worker, the same wrk in front and the same nginx behind. All keep their connections to the origin open,
//! verify its certificate, set the same `X-Forwarded-*` headers, and write an access log to a file.
//! It needs Linux, and Debian's `nginx`, `haproxy` and `wrk`.

#[path = "../common/mod.rs"]
mod common;
mod hub;
mod peers;
mod routes;

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use self::common::{HOSTS, LOADS, ORIGIN_PORT, Server, binary, compare, origin, picked, scratch};
use self::hub::Hub;

const HOST: &str = HOSTS[2];
/// From a server's plain port to the one with TLS.
const TLS_OFFSET: u16 = 10;

fn main() -> Result<()> {
    let scratch = scratch()?;
    let (dir, part) = (scratch.path(), std::env::args().skip(1).find(|word| !word.starts_with('-')));
    let identity = rcgen::generate_simple_self_signed(["shop.test".into(), "secure.test".into()])?;
    let (cert, key) = (identity.cert.pem(), identity.signing_key.serialize_pem());
    fs::write(dir.join("tls.pem"), format!("{cert}{key}"))?;
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let _origin = origin(dir, 1024, &peers::origin_tls(dir))?;
    if part.as_deref() != Some("routes") {
        let hub = Hub::start(dir)?;
        describe(&hub, &cert, &key)?;
        loads(&[ingress(dir, 1)?, peers::nginx(dir)?, peers::haproxy(dir)?])?;
    }
    if part.as_deref() != Some("loads") {
        routes::run(dir)?;
    }
    Ok(())
}

fn loads(servers: &[Server]) -> Result<()> {
    let ways = [
        ("with no TLS", ("http", 0, "-HHost: shop.test")),
        ("with TLS from the client", ("https", TLS_OFFSET, "-HHost: shop.test")),
        ("with TLS on both sides", ("https", TLS_OFFSET, "-HHost: secure.test")),
    ];
    let all = ways.map(|(way, how)| LOADS.map(|(title, path, flags)| (format!("{title}, {way}"), (how, path, flags))));
    for (title, ((scheme, offset, host), path, flags)) in picked(all.into_iter().flatten())? {
        let url = |port| format!("{scheme}://{HOST}:{}{path}", port + offset);
        compare(&title, servers, url, &[flags, &[host]].concat())?;
    }
    Ok(())
}

fn describe(hub: &Hub, cert: &str, key: &str) -> Result<()> {
    let data = json!({"tls.crt": cert, "tls.key": key});
    hub.block_on(async {
        hub.put("v1", "Secret", "secrets", "web", json!({"stringData": data})).await?;
        hub.put("v1", "Secret", "secrets", "ca", json!({"stringData": {"ca.crt": cert}})).await?;
        hub.export("web", "east", &HOSTS, ORIGIN_PORT).await?;
        hub.export("secure", "east", &HOSTS, ORIGIN_PORT + TLS_OFFSET).await?;
        let annotated = |mut ingress: serde_json::Value, annotations: &[(&str, &str)]| {
            for (name, value) in annotations {
                ingress["metadata"]["annotations"][format!("nginx.ingress.kubernetes.io/{name}")] = json!(value);
            }
            ingress
        };
        let mut web = annotated(hub::route("shop.test", "web"), &[("ssl-redirect", "false")]);
        // wrk sends no name with SNI.
        web["spec"]["tls"] = json!([{"secretName": "web"}]);
        web["spec"]["rules"] = json!([web["spec"]["rules"][0], {}]);
        hub.put_route("web", web).await?;
        let tls = [("backend-protocol", "HTTPS"), ("proxy-ssl-secret", "ca"), ("proxy-ssl-name", "secure.test")];
        hub.put_route("secure", annotated(hub::route("secure.test", "secure"), &tls)).await
    })
}

fn ingress(dir: &Path, threads: usize) -> Result<Server> {
    let (port, mut command) = (ORIGIN_PORT + 5, binary());
    command.args(["ingress", &format!("--threads={threads}"), &format!("--http={HOST}:{port}")]);
    command.args([format!("--https={HOST}:{}", port + TLS_OFFSET), "--publish-address=192.0.2.1".into()]);
    command.arg("--access-log").arg(dir.join("flotilla.log")).arg("--kubeconfig").arg(dir.join("hub/admin.kubeconfig"));
    Server::spawn("flotilla", port, &mut command)
}
