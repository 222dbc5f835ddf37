//! What passes through the ingress, with real curl and grpcurl, and byte by byte.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use super::origin::{Origin, Wire};
use super::{Ingress, VERSIONS, annotated, dead_end, expose, put, route, warns};
use crate::harness::scene::merged;
use crate::harness::{Hub, Pki, block_on, eventually, run, scratch};

const CHUNKED: &str = "POST /echo HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n";

/// `a.test` leads to the origin.
fn stage(flags: &[&str]) -> (Hub, Origin, Ingress) {
    let (hub, origin) = (Hub::start(), Origin::start("ok"));
    expose(&hub, "web", "east", origin.address);
    put(&hub, &route("web", "a.test/", "web"));
    let ingress = Ingress::start(&hub, flags);
    (hub, origin, ingress)
}

#[test]
fn bodies_stream_both_ways_and_websockets_pass() {
    let (_hub, origin, ingress) = stage(&[]);
    let mut wire = Wire::open(ingress.http);
    // Each piece comes back before the next is sent.
    wire.send(CHUNKED).send("3;x=y\r\none\r\n").until("3\r\none\r\n");
    assert_eq!(wire.send("3\r\ntwo\r\n").until("two\r\n"), "3\r\ntwo\r\n");
    assert_eq!(wire.send("0\r\n\r\n").until("\r\n\r\n"), "0\r\n\r\n");

    let mut wire = Wire::open(ingress.http);
    wire.send(
        "POST /echo HTTP/1.1\r\nHost: a.test\r\nContent-Length: 2\r\n\r\nhiHEAD / HTTP/1.1\r\nHost: a.test\r\n\r\n",
    );
    assert_eq!(wire.response(), (200, "hi".into()));
    assert!(wire.until("\r\n\r\n").contains("Content-Length: 2"));
    let invitation = wire
        .send("PUT /echo HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        .until("\r\n\r\n");
    assert_eq!((&*invitation, wire.send("go").response()), ("HTTP/1.1 100 Continue\r\n\r\n", (200, "go".into())));
    assert!(
        Wire::open(ingress.http)
            .send("GET / HTTP/1.0\r\nHost: a.test\r\n\r\n")
            .until_closed()
            .ends_with("close\r\n\r\nok")
    );

    let mut socket = Wire::open(ingress.http);
    let head = socket
        .send("GET /socket HTTP/1.1\r\nHost: a.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .until("\r\n\r\n");
    assert!(
        head.starts_with("HTTP/1.1 101") && head.contains("accept: proof") && head.contains("Upgrade: websocket"),
        "{head}"
    );
    ["ping!", "GET / HTTP/1.1!"].into_iter().for_each(|frame| assert_eq!(socket.send(frame).until("!"), frame));

    let (file, large) =
        (scratch("upload").join("large"), (0..600_000).map(|line| format!("{line}\n")).collect::<String>());
    fs::write(&file, &large).unwrap();
    let upload = format!("@{}", file.display());
    for version in VERSIONS {
        for framing in ["Framing: by length", "Transfer-Encoding: chunked"] {
            let echoed = ingress.curl(&[version, "-H", framing, "--data-binary", &upload, "http://a.test/echo"]).ok();
            assert!(echoed == large, "{version}, {framing}: {} bytes of {}", echoed.len(), large.len());
        }
        assert!(!ingress.curl(&[version, "http://a.test/break-off"]).success, "half a body passed for a whole one");
        // A GET that got no answer is sent again. A POST may have had its effect.
        origin.hits.store(0, Relaxed);
        assert_eq!(ingress.curl(&[version, "http://a.test/crash-every-other"]).ok(), "ok");
        assert!(ingress.curl(&[version, "--fail", "-XPOST", "http://a.test/crash-every-other"]).err().contains("502"));
        assert_eq!(origin.hits.load(Relaxed), 3);

        let claims = ["-HX-Forwarded-For: 192.0.2.9", "-HX-Forwarded-Proto: https", "-HCookie: a=1", "-HCookie: b=2"];
        let seen = ingress.curl(&[&claims[..], &[version, "http://a.test:8080/headers"]].concat()).ok();
        for header in [
            "host=\"a.test:8080\"",
            "x-forwarded-for=\"127.0.0.1\"",
            "x-forwarded-proto=\"http\"",
            "x-forwarded-port=\"8080\"",
        ] {
            assert!(seen.contains(header) && !seen.contains("192.0.2.9"), "{version}: {header} is not in {seen}");
        }
        assert_eq!(seen.contains("cookie=\"a=1; b=2\""), version != "--http1.1", "{seen}");
    }
}

#[test]
fn limits_hold_and_nothing_ambiguous_gets_through() {
    let (hub, origin, ingress) = stage(&["--header-timeout=2s", "--idle-timeout=2s", "--trusted-proxy=127.0.0.0/8"]);
    let second = "GET /smuggled HTTP/1.1\r\nHost: a.test\r\n\r\n";
    let mut waiting = ["", "GET / HTTP/1.1\r\nHo", "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"].map(|start| {
        let mut wire = Wire::open(ingress.http);
        wire.send(start);
        wire
    });
    for (request, status) in [
        (
            "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
                .into(),
            "400",
        ),
        (format!("{CHUNKED}1\na\r\n0\r\n\r\n"), "400"),
        (format!("POST / HTTP/1.1\r\nHost: b.test\r\nContent-Length: {}\r\n\r\n", second.len()), "404"),
        (format!("GET / HTTP/1.1\r\nHost: a.test\r\nA: {}\r\n\r\n", "a".repeat(40_000)), "431"),
        (format!("GET / HTTP/1.1\r\nHost: a.test\r\n{}\r\n", "A: b\r\n".repeat(100)), "431"),
    ] {
        let answer = Wire::open(ingress.http).send(&(request + second)).until_closed();
        assert!(answer[9..].starts_with(status) && answer.matches("HTTP/1.1").count() == 1, "{answer}");
    }
    assert_eq!(origin.hits.load(Relaxed), 0);
    let answers = waiting.each_mut().map(|wire| wire.until_closed().chars().take(12).collect::<String>());
    assert_eq!(answers, ["", "HTTP/1.1 408", "HTTP/1.1 404"]);

    let seen = ingress.curl(&["-HX-Forwarded-For: 192.0.2.9", "http://a.test/headers"]).ok();
    assert!(seen.contains("x-forwarded-for=\"192.0.2.9, 127.0.0.1\""), "{seen}");
    Wire::open(ingress.http).send("GET /hang HTTP/1.1\r\nHost: a.test\r\n\r\n");
    eventually("a client that left is noticed", || ingress.process.log().contains("\"status\":499"));

    let limits = json!({"nginx.ingress.kubernetes.io/proxy-read-timeout": "1", "nginx.ingress.kubernetes.io/proxy-body-size": "4"});
    put(&hub, &annotated(route("strict", "strict.test/", "web"), limits));
    ingress.answers("strict.test/", "ok");
    for version in VERSIONS {
        let refusal = |args: &[&str]| ingress.curl(&[&[version, "--fail"], args].concat()).err();
        assert!(refusal(&["http://strict.test/hang"]).contains("504"));
        // The refusal races with curl's body.
        for _ in 0..30 {
            let said = refusal(&["-dlarge", "http://strict.test/hang"]);
            assert!(said.contains("413"), "{said}");
        }
        assert!(refusal(&["-dlarge", "-HTransfer-Encoding: chunked", "http://strict.test/hang"]).contains("413"));
    }
}

#[test]
fn certificates_come_from_the_secrets_that_it_may_read() {
    let (hub, _origin, ingress) = stage(&[]);
    let secret = |name: &str, cert: &str, key: &str| {
        let [cert, key] = [cert, key].map(|path| fs::read_to_string(path).unwrap());
        put(
            &hub,
            &json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "default"},
                "type": "kubernetes.io/tls", "stringData": {"tls.crt": cert, "tls.key": key},
            }),
        );
    };
    let secured = |name: &str, host: &str| {
        put(
            &hub,
            &merged(
                route(name, &format!("{host}/"), "web"),
                json!({"spec": {"tls": [{"hosts": [host], "secretName": name}]}}),
            ),
        );
    };
    let (old, new, wild) =
        (Pki::generate(), Pki::generate(), rcgen::generate_simple_self_signed(["*.shop.test".into()]).unwrap());
    let [wild_cert, wild_key] = [wild.cert.pem(), wild.signing_key.serialize_pem()].map(|pem| {
        let path = scratch("wild").join("pem");
        fs::write(&path, pem).unwrap();
        path.display().to_string()
    });
    secret("local", &old.cert, &old.key);
    secret("wild", &wild_cert, &wild_key);
    secured("local", "localhost");
    warns(&hub, "CertificateUnusable", "Secret local: the ingress cannot read it");
    ingress.answers("localhost/a?b", "https://localhost/a?b\n");

    hub.kubectl(&[
        "create",
        "role",
        "tls",
        "--verb=list,watch",
        "--resource=secrets",
        "--resource-name=local",
        "--resource-name=wild",
    ])
    .ok();
    hub.kubectl(&["create", "rolebinding", "tls", "--role=tls", "--serviceaccount=karmada-system:ingress"]).ok();
    secured("wild", "*.shop.test");
    let get =
        |ca: &str, version: &str, url: &str| ingress.curl(&["--cacert", ca, version, "-w%{http_version}", url]).stdout;
    eventually("the first is served", || get(&old.ca, "--http2", "https://localhost/") == "ok2");
    eventually("the wildcard is served", || get(&wild_cert, "--http1.1", "https://a.shop.test/") == "ok1.1");
    assert!(get(&old.ca, "--http1.1", "https://localhost/headers").contains("x-forwarded-proto=\"https\""));
    assert!(!ingress.curl(&["--insecure", "https://a.test/"]).success, "a host with no certificate got another's");

    secret("local", &new.cert, &old.key);
    warns(&hub, "CertificateUnusable", "the key is not the certificate's");
    assert_eq!(get(&old.ca, "--http2", "https://localhost/"), "ok2");
    secret("local", &new.cert, &new.key);
    eventually("the new one is served", || get(&new.ca, "--http2", "https://localhost/") == "ok2");

    put(&hub, &merged(route("local", "localhost/", "web"), json!({"spec": {"tls": [{"secretName": "renamed"}]}})));
    warns(&hub, "CertificateUnusable", "Secret renamed: the ingress cannot read it");
    assert_eq!(get(&new.ca, "--http2", "https://localhost/"), "ok2");

    // grpcurl learns the service through reflection, which is a stream both ways.
    let (address, (_reporter, health)) = (dead_end(), tonic_health::server::health_reporter());
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let server = tonic::transport::Server::builder().add_service(health).add_service(reflection.build_v1().unwrap());
    block_on(async { drop(tokio::spawn(server.serve(address))) });
    expose(&hub, "grpc", "east", address);
    expose(&hub, "grpc", "west", dead_end());
    put(&hub, &merged(route("local", "localhost/", "grpc"), json!({"spec": {"tls": [{"secretName": "local"}]}})));
    let check = |request: &str| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-cacert", &new.ca, "-authority", "localhost", "-d", request]);
        run(grpcurl.arg(format!("127.0.0.1:{}", ingress.https)).arg("grpc.health.v1.Health/Check"), "")
    };
    eventually("gRPC passes", || Some(check("{}")).filter(|output| output.stdout.contains("SERVING")));
    assert!(check(r#"{"service": "other"}"#).err().contains("Code: NotFound"));
}
