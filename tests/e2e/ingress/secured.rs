//! TLS to back ends, and certificates of clients on both sides.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use super::origin::{Load, Origin, Wire};
use super::{Ingress, VERSIONS, dead_end, expose, nginx, put, route, warns};
use crate::harness::scene::merged;
use crate::harness::{Hub, Pki, block_on, eventually, run, scratch};

/// For `localhost`. With `clients`, it takes only theirs.
pub fn acceptor(own: &Pki, clients: Option<&Pki>) -> TlsAcceptor {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&clients.ca).unwrap()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let (chain, key) =
        (vec![CertificateDer::from_pem_file(&own.cert).unwrap()], PrivateKeyDer::from_pem_file(&own.key));
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_client_cert_verifier(verifier).with_single_cert(chain, key.unwrap()).unwrap()).into()
}

fn secret(hub: &Hub, name: &str, authority: Option<&Pki>, identity: Option<&Pki>) {
    let files = authority.iter().map(|pki| ("ca.crt", &pki.ca));
    let files = files.chain(identity.iter().flat_map(|pki| [("tls.crt", &pki.cert), ("tls.key", &pki.key)]));
    let data = Value::from_iter(files.map(|(key, path)| (key, fs::read_to_string(path).unwrap())));
    let metadata = json!({"name": name, "namespace": "default"});
    put(hub, &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}));
}

#[test]
fn both_sides_prove_who_they_are() {
    let (hub, [server, client, stranger]) = (Hub::start(), [(); 3].map(|()| Pki::generate()));
    hub.kubectl(&["create", "role", "tls", "--verb=list,watch", "--resource=secrets"]).ok();
    hub.kubectl(&["create", "rolebinding", "tls", "--role=tls", "--serviceaccount=karmada-system:ingress"]).ok();
    let mutual = Origin::start_with(dead_end(), "mutual", Some(acceptor(&server, Some(&client))));
    let (open, plain) = (Origin::start_with(dead_end(), "open", Some(acceptor(&server, None))), Origin::start("plain"));
    for (name, origin) in [("mutual", &mutual), ("open", &open), ("plain", &plain)] {
        expose(&hub, name, "east", origin.address);
    }
    let (address, (_reporter, health)) = (dead_end(), tonic_health::server::health_reporter());
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let identity =
        tonic::transport::Identity::from_pem(fs::read(&server.cert).unwrap(), fs::read(&server.key).unwrap());
    let grpc =
        tonic::transport::Server::builder().tls_config(tonic::transport::ServerTlsConfig::new().identity(identity));
    let grpc = grpc.unwrap().add_service(health).add_service(reflection.build_v1().unwrap());
    block_on(async { drop(tokio::spawn(grpc.serve(address))) });
    expose(&hub, "grpc", "east", address);

    secret(&hub, "both", Some(&server), Some(&client));
    secret(&hub, "again", Some(&server), Some(&client));
    secret(&hub, "ca", Some(&server), None);
    secret(&hub, "wrong", Some(&stranger), Some(&client));
    let serve = |name: &str, service: &str, secret: &str, more: &[(&str, &str)]| {
        let tls = [("backend-protocol", "HTTPS"), ("proxy-ssl-name", "localhost"), ("proxy-ssl-secret", secret)];
        let annotations = [&tls[..if secret.is_empty() { 2 } else { 3 }], more].concat();
        put(&hub, &nginx(route(name, &format!("{name}.test/"), service), &annotations));
    };
    serve("good", "mutual", "default/both", &[]);
    serve("nameless", "mutual", "default/ca", &[]);
    serve("untrusted", "mutual", "default/wrong", &[]);
    serve("misnamed", "mutual", "default/both", &[("proxy-ssl-name", "other.test")]);
    serve("default", "open", "", &[]);
    serve("unverified", "open", "", &[("proxy-ssl-verify", "off")]);
    serve("clear", "plain", "default/ca", &[]);
    serve("absent", "open", "default/absent", &[]);
    serve("grpc", "grpc", "default/ca", &[("backend-protocol", "GRPCS")]);

    secret(&hub, "site", None, Some(&server));
    secret(&hub, "clients", Some(&client), None);
    let site =
        |name: &str, url: &str| merged(route(name, url, "plain"), json!({"spec": {"tls": [{"secretName": "site"}]}}));
    put(&hub, &nginx(site("inner", "localhost/"), &[("auth-tls-secret", "default/clients")]));
    put(&hub, &nginx(route("sibling", "localhost/where", "plain"), &[("ssl-redirect", "false")]));
    put(&hub, &route("solver", "localhost/.well-known/acme-challenge/token", "plain"));
    put(&hub, &route("added", "outer.test/added", "plain"));
    put(&hub, &site("outer", "outer.test/"));
    let ingress = Ingress::start(&hub, &["--access-log=off"]);

    // The good route goes first, so that its connections are there for the others to misuse.
    for (host, wanted) in [
        ("good", "mutual"),
        ("unverified", "open"),
        ("nameless", "it may want a client certificate"),
        ("untrusted", "not one that this route trusts"),
        ("misnamed", "is for another name"),
        ("default", "not one that this route trusts"),
        ("clear", "does not speak TLS"),
        ("absent", "the Secret for TLS to its back end cannot be used"),
    ] {
        for _ in 0..4 {
            let page = Wire::open(ingress.http).get(&format!("{host}.test/")).1;
            assert!(page.contains(wanted), "{host}: {page}");
        }
    }
    warns(&hub, "CertificateUnusable", "Secret absent: the hub has no such Secret");
    let (file, large) =
        (scratch("upload").join("large"), String::from_iter((0..200_000).map(|line| format!("{line}\n"))));
    fs::write(&file, &large).unwrap();
    for version in VERSIONS {
        let echoed =
            ingress.curl(&[version, "--data-binary", &format!("@{}", file.display()), "http://good.test/echo"]);
        assert!(echoed.ok() == large, "{version}");
    }
    let mut socket = Wire::open(ingress.http);
    socket
        .send("GET /socket HTTP/1.1\r\nHost: good.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .until("\r\n\r\n");
    assert_eq!(socket.send("ping!").until("!"), "ping!");
    let mut grpcurl = std::process::Command::new("grpcurl");
    grpcurl.args(["-plaintext", "-authority", "grpc.test", &format!("127.0.0.1:{}", ingress.http)]);
    assert!(run(grpcurl.arg("grpc.health.v1.Health/Check"), "").ok().contains("SERVING"));

    let load = Load::start(ingress.http, "good.test/");
    serve("good", "open", "default/again", &[]);
    ingress.answers("good.test/", "open");
    load.ends_with_no_failure();
    secret(&hub, "wrong", Some(&server), Some(&client));
    ingress.answers("untrusted.test/", "mutual");

    let visit = |pki: Option<&Pki>, args: &[&str]| {
        let own = Vec::from_iter(pki.iter().flat_map(|pki| ["--cert", &pki.cert, "--key", &pki.key]));
        ingress.curl(&[&["--insecure", "--fail", "-HSSL-Client-Verify: forged"], &own[..], args].concat())
    };
    let seen = visit(Some(&client), &["https://localhost/headers"]).ok();
    assert!(seen.contains("verify=\"SUCCESS\"") && seen.contains("subject-dn=\"O=system:masters,CN=admin\""), "{seen}");
    assert!(!seen.contains("forged") && !visit(None, &["https://outer.test/headers"]).ok().contains("forged"));
    for url in ["https://localhost/", "https://localhost/where"] {
        assert!(!visit(None, &[url]).success && !visit(Some(&stranger), &[url]).success, "{url}");
    }
    assert!(visit(None, &["-HHost: localhost", "https://outer.test/where"]).err().contains("421"));
    assert!(visit(None, &["http://localhost/where"]).err().contains("403"));
    let statuses =
        ["localhost/.well-known/acme-challenge/token", "localhost/.well-known/acme-challenge/x", "outer.test/added"];
    assert_eq!(statuses.map(|url| Wire::open(ingress.http).get(url).0), [200, 403, 308]);

    // One connection, while its host gains a CA and then loses the client's.
    let mut openssl = std::process::Command::new("openssl");
    openssl.args(["s_client", "-quiet", "-servername", "localhost", "-cert", &client.cert, "-key", &client.key]);
    openssl
        .arg(format!("127.0.0.1:{}", ingress.https))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut open = openssl.spawn().unwrap();
    let (mut requests, mut answers) = (open.stdin.take().unwrap(), BufReader::new(open.stdout.take().unwrap()).lines());
    let mut status = || {
        requests.write_all(b"HEAD / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        answers.by_ref().map(Result::unwrap).find_map(|line| Some(line.strip_prefix("HTTP/1.1 ")?[..3].to_owned()))
    };
    assert_eq!(status().unwrap(), "200");
    let both = [&client.ca, &stranger.ca].map(|path| fs::read_to_string(path).unwrap()).concat();
    hub.patch("/api/v1/namespaces/default/secrets/clients", &json!({"stringData": {"ca.crt": both}}));
    eventually("the new CA counts", || visit(Some(&stranger), &["https://localhost/"]).success);
    assert_eq!(status().unwrap(), "200");
    hub.patch("/api/v1/namespaces/default/secrets/clients", &json!({"stringData": {"ca.crl": stranger.revocation()}}));
    eventually("a revoked certificate is refused", || !visit(Some(&stranger), &["https://localhost/"]).success);
    visit(Some(&client), &["https://localhost/"]).ok();
    assert_eq!(status().unwrap(), "200");
    secret(&hub, "clients", Some(&stranger), None);
    eventually("the old CA does not", || status().unwrap() == "421");
    eventually("the connection is closed", || open.try_wait().unwrap().is_some());
    open.wait().unwrap();
}
