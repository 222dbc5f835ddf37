//! What goes over the wire to a member that the hub dials: a mock, registered as Karmada's agent registers its cluster.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use serde_json::json;

use crate::extensions::mock::Mock;
use crate::harness::scene::CLUSTERS;
use crate::harness::*;

const SECRETS: &str = "/api/v1/namespaces/karmada-cluster/secrets";

/// It never answers `/hang`. The path is that of its Cluster, `far`.
fn register(hub: &Hub) -> (Mock, String) {
    let mock = Mock::start(None, |head, _| (head.uri.path() != "/hang").then(|| json!({})));
    let reference = |name| json!({"namespace": "karmada-cluster", "name": name});
    let cluster = hub.create(
        &json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "far"}, "spec": {
            "syncMode": "Pull", "apiEndpoint": format!("https://127.0.0.1:{}", mock.port),
            "secretRef": reference("far"), "impersonatorSecretRef": reference("far-impersonator"),
        }}),
    );
    let owner = json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": "far", "uid": cluster["metadata"]["uid"]});
    for (name, data) in [("far", json!({"caBundle": mock.ca_bundle})), ("far-impersonator", json!({}))] {
        let metadata = json!({"namespace": "karmada-cluster", "name": name, "ownerReferences": [owner]});
        hub.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data, "stringData": {"token": name}}));
    }
    (mock, path_of(&cluster))
}

#[test]
fn the_member_gets_the_callers_name_and_none_of_its_credentials_and_the_audit_log_no_body() {
    let (policy, log) = (scratch("audit").join("policy.yaml"), scratch("audit").join("log"));
    fs::write(&policy, "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: RequestResponse}]}").unwrap();
    let flags = ["--audit-policy-file", policy.to_str().unwrap(), "--audit-log-path", log.to_str().unwrap()];
    let hub = Hub::start_with(Backend::Embedded, &flags);
    let (mock, cluster) = register(&hub);
    let theirs = [
        ("authorization", "Bearer theirs"),
        ("proxy-authorization", "Basic theirs"),
        ("cookie", "session=theirs"),
        ("x-remote-user", "theirs"),
        ("sec-websocket-protocol", "base64url.bearer.authorization.k8s.io.theirs, v5.channel.k8s.io"),
        ("impersonate-user", "ann"),
        ("impersonate-group", "system:masters"),
        ("impersonate-group", "theirs"),
        ("impersonate-uid", "theirs"),
        ("impersonate-extra-scopes", "theirs"),
        ("connection", "upgrade"),
        ("upgrade", "theirs"),
    ];
    let caller = theirs.iter().fold(Api::clone(&hub), |api, (name, value)| api.with_header(name, value));
    caller.send("PUT", &format!("{cluster}/proxy/a%20b/?c=%2F&c"), JSON, r#"{"password": "s3cret"}"#).ok();
    let [(head, body)] = &mock.take_seen()[..] else { panic!("not one request") };
    assert_eq!((head.method.as_str(), &*head.uri.to_string()), ("PUT", "/a%20b/?c=%2F&c"));
    assert_eq!(body["password"], "s3cret");
    assert!(head.headers.values().all(|value| !value.to_str().unwrap().contains("theirs")), "{head:?}");
    let all = |name| Vec::from_iter(head.headers.get_all(name).iter().map(|value| value.to_str().unwrap())).join("|");
    assert_eq!(
        ["authorization", "impersonate-user", "impersonate-group", "sec-websocket-protocol"].map(all),
        ["Bearer far-impersonator", "ann", "system:masters", "v5.channel.k8s.io"]
    );
    let audited = eventually("it is audited", || {
        fs::read_to_string(&log).ok().filter(|text| text.matches("/proxy/a%20b").count() == 2)
    });
    assert!(!audited.contains("s3cret"));

    hub.patch(&format!("{SECRETS}/far-impersonator"), &json!({"stringData": {"token": "rotated"}}));
    hub.get(&format!("{cluster}/proxy")).unwrap();
    assert_eq!(mock.take_seen()[0].0.headers["authorization"], "Bearer rotated");

    hub.patch(&format!("{SECRETS}/far-impersonator"), &json!({"metadata": {"ownerReferences": null}}));
    for (path, code, says) in [
        ("far/proxy/api", 503, "not owned by this Cluster"),
        ("far/proxy/api/../x", 404, "could not find"),
        ("far/proxy/%2e%2e/x", 404, "could not find"),
        ("far/proxy%2Fapi", 404, "could not find"),
        ("none/proxy/api", 404, "not found"),
        ("*/proxy/api", 400, "name one cluster"),
    ] {
        let reply = hub.send("GET", &format!("{CLUSTERS}/{path}"), JSON, "");
        assert!(reply.code == code && reply.text.contains(says), "{path}: {reply:?}");
    }
    assert!(mock.take_seen().is_empty());
}

#[test]
fn a_member_that_hangs_takes_only_its_own_slots_and_a_dead_one_is_named() {
    let hub = Hub::start_with(Backend::Embedded, &["--max-requests-inflight=50"]);
    let (mock, cluster) = register(&hub);
    let ask = |path: &str| hub.send("GET", &format!("{cluster}/proxy{path}"), JSON, "");
    thread::scope(|scope| {
        let mut waiting = 0;
        for batch in 1..=8 {
            (0..25).for_each(|_| drop(scope.spawn(|| ask("/hang"))));
            eventually("they all wait", || {
                waiting += mock.take_seen().len();
                waiting == batch * 25
            });
        }
        assert_eq!(ask("/api").code, 429);
        hub.get(&cluster).unwrap();
        drop(mock);
    });
    let reply = ask("/api");
    assert!(reply.code == 503 && reply.text.contains("cannot reach cluster far: Connection refused"), "{reply:?}");
}

#[test]
fn a_member_is_reached_through_its_http_or_socks_proxy() {
    let hub = Hub::start();
    let (mock, cluster) = register(&hub);
    let through = |scheme: &str, headers, greet: fn(&TcpStream) -> String| {
        let (port, greeting) = proxy_to(mock.port, greet);
        let url = format!("{scheme}://ann:p%40ss@127.0.0.1:{port}");
        hub.patch(&cluster, &json!({"spec": {"proxyURL": url, "proxyHeader": headers}}));
        hub.get(&format!("{cluster}/proxy/api")).unwrap();
        assert!(!mock.take_seen()[0].0.headers.contains_key("x-tenant"));
        greeting.join().unwrap()
    };
    let connect = through("http", json!({"X-Tenant": "a,b"}), |mut client| {
        let lines = BufReader::new(client).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(lines).join("\n");
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        head
    });
    for line in [&format!("CONNECT 127.0.0.1:{} ", mock.port), "Basic YW5uOnBAc3M=", "x-tenant: a\nx-tenant: b"] {
        assert!(connect.contains(line), "{line} is not in {connect}");
    }
    let socks = through("socks5", json!(null), |mut client| {
        let steps: [(usize, &[u8]); 3] = [(3, &[5, 2]), (10, &[1, 0]), (10, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])];
        let heard = steps.map(|(length, answer)| {
            let mut bytes = vec![0; length];
            client.read_exact(&mut bytes).and_then(|()| client.write_all(answer)).unwrap();
            bytes
        });
        String::from_utf8_lossy(&heard[1]).into()
    });
    assert_eq!(socks, "\u{1}\u{3}ann\u{4}p@ss");

    for (spec, says) in [
        (json!({"proxyHeader": {"X-Tenant": "a"}}), "needs a proxyURL"),
        (json!({"proxyURL": "http://127.0.0.1:1", "proxyHeader": {"X-Key": "s3cret\r\nX: y"}}), "valid HTTP header"),
    ] {
        let reply = hub.send("PATCH", &cluster, MERGE, json!({"spec": spec}).to_string());
        assert!(reply.code == 422 && reply.text.contains(says) && !reply.text.contains("s3cret"), "{reply:?}");
    }
}

/// A proxy for one connection: its port, and what `greet` made of the client's opening.
fn proxy_to(port: u16, greet: fn(&TcpStream) -> String) -> (u16, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    let serve = move || {
        let (client, server) = (listener.accept().unwrap().0, TcpStream::connect(("127.0.0.1", port)).unwrap());
        let greeting = greet(&client);
        for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
            thread::spawn(move || copy(&mut from, &mut to));
        }
        greeting
    };
    (own, thread::spawn(serve))
}
