//! `flotilla serve` as a program and as an HTTP server: starting, stopping, forms of reply, and limits.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use flotilla_server::{Config, Server};
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use crate::harness::{Api, Backend, Hub, JSON, MERGE, block_on, eventually, flotilla, on_both_stores, scratch};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}})
}

fn admin_tls(hub: &Hub) -> ClientConfig {
    let file = |name| hub.data_dir.join("pki").join(name);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(file("ca.crt")).unwrap()).unwrap();
    let chain = vec![CertificateDer::from_pem_file(file("admin.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(file("admin.key")).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    builder.with_root_certificates(roots).with_client_auth_cert(chain, key).unwrap()
}

/// An HTTP/1.1 request whose body is sent by hand.
struct RawRequest(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl RawRequest {
    fn post(hub: &Hub, headers: &str) -> Self {
        let tls = ClientConnection::new(Arc::new(admin_tls(hub)), "localhost".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect(hub.url().trim_start_matches("https://")).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        let mut request = Self(BufReader::new(StreamOwned::new(tls, socket)));
        request.send(format!("POST {MAPS} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"));
        request
    }

    /// Returns once the server is waiting for the body.
    fn awaited(hub: &Hub, body: &str) -> Self {
        let mut request = Self::post(hub, &format!("Content-Length: {}\r\nExpect: 100-continue", body.len()));
        assert_eq!(request.code(), "100");
        request
    }

    fn send(&mut self, text: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(text.as_ref()).unwrap();
    }

    fn code(&mut self) -> String {
        let status = self.0.by_ref().lines().map(Result::unwrap).find(|line| line.starts_with("HTTP/1.1 "));
        status.unwrap()[9..12].into()
    }
}

#[test]
fn a_restart_keeps_the_kubeconfig_and_a_refused_start_leaves_it_alone() {
    let mut hub = Hub::start();
    let kubeconfig = fs::read(&hub.kubeconfig).unwrap();
    eventually("it says how to connect", || {
        hub.process.log().contains(&format!("export KUBECONFIG={}\n", hub.kubeconfig.display()))
    });
    hub.kubectl(&["--context", "karmada-apiserver", "get", "namespace", "default"]).ok();
    assert!(hub.refused_start().contains(hub.data_dir.to_str().unwrap()));
    hub.restart();
    assert!(hub.process.terminate().success());

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (listen, data_dir) = (taken.local_addr().unwrap().to_string(), hub.data_dir.to_str().unwrap());
    assert!(
        flotilla(&["serve", "--listen", &listen, "--data-dir", data_dir]).err().contains("another port with --listen")
    );
    fs::remove_file(hub.data_dir.join("pki/ca.key")).unwrap();
    assert!(hub.refused_start().contains("ca.key is missing"));
    assert_eq!(fs::read(&hub.kubeconfig).unwrap(), kubeconfig);
}

#[test]
fn a_stop_ends_watches_and_lets_a_write_in_flight_finish() {
    let mut hub = Hub::start();
    let body = config_map("late").to_string();
    let (watch, mut write) = (hub.watch(MAPS), RawRequest::awaited(&hub, &body));
    hub.process.signal("TERM");
    assert_eq!(watch.count(), 0);
    write.send(body);
    assert_eq!(write.code(), "201");
    eventually("it has stopped", || !hub.process.is_running());
    hub.restart();
    assert!(hub.get(&format!("{MAPS}/late")).is_some());
}

#[test]
fn several_servers_run_in_one_process_and_free_their_directories() {
    let dirs = ["one", "two"].map(|name| scratch(name).join("data"));
    let start = |index: usize| block_on(Server::start(Config::local(dirs[index].clone()))).unwrap();
    let has_it = |server: &Server| Api::new(server.kubeconfig_path()).get(&format!("{MAPS}/mine")).is_some();
    let (one, two) = (start(0), start(1));
    Api::new(one.kubeconfig_path()).create(&config_map("mine"));
    block_on(one.shutdown());
    let again = start(0);
    assert_eq!([has_it(&again), has_it(&two)], [true, false]);
    block_on(async { tokio::join!(again.shutdown(), two.shutdown()) });
}

#[test]
fn a_full_server_answers_429_but_still_serves_health_checks_reads_and_watches() {
    let config = scratch("config").join("serve.yaml");
    fs::write(&config, "max-mutating-requests-inflight: 1\nmax-requests-inflight: 1\n").unwrap();
    let hub = Hub::start_with(Backend::Embedded, &["--config", config.to_str().unwrap()]);
    let body = config_map("slow").to_string();
    let (mut watch, mut slow) = (hub.watch(MAPS), RawRequest::awaited(&hub, &body));

    let refusal = hub.send("POST", MAPS, JSON, config_map("quick").to_string());
    assert_eq!((refusal.code, &refusal.body["reason"]), (429, &json!("TooManyRequests")));
    assert_eq!(refusal.headers["retry-after"], "1");
    assert_eq!(
        hub.send("GET", "/readyz?verbose", JSON, "").text,
        "[+]ping ok\n[+]store ok\n[+]space ok\n[+]shutdown ok\nreadyz check passed\n"
    );
    assert_eq!(hub.get(MAPS).unwrap()["items"], json!([]));

    slow.send(body);
    assert_eq!(slow.code(), "201");
    assert_eq!(watch.next().unwrap()["object"]["metadata"]["name"], "slow");
    hub.create(&config_map("quick"));
}

#[test]
fn a_request_over_the_limit_is_refused_however_it_is_sent() {
    let hub = Hub::start();
    assert_eq!(RawRequest::post(&hub, "Content-Length: 1000000000000").code(), "413");
    assert_eq!(RawRequest::post(&hub, &format!("Padding: {}", "a".repeat(257 << 10))).code(), "431");

    let mebibyte = " ".repeat(1 << 20);
    let mut whole = RawRequest::post(&hub, &format!("Content-Length: {}", 16 << 20));
    (0..16).for_each(|_| whole.send(&mebibyte));
    assert_eq!(whole.code(), "413");

    let mut endless = RawRequest::post(&hub, "Transfer-Encoding: chunked");
    (0..4).for_each(|_| endless.send(format!("100000\r\n{mebibyte}\r\n")));
    assert_eq!(endless.code(), "413");
}

#[test]
fn a_list_is_the_same_in_every_form() {
    let hub = Hub::start();
    for name in ["a", "b", "c"] {
        let mut large = config_map(name);
        large["data"] = json!({"text": "line\n".repeat(10_000)});
        hub.create(&large);
    }
    let list = hub.get(MAPS).unwrap();
    let get = |accept, query| hub.with_header("Accept", accept).send("GET", &format!("{MAPS}{query}"), JSON, "");
    assert_eq!(serde_saphyr::from_str::<Value>(&get("application/yaml", "").text).unwrap()["items"], list["items"]);

    let metadata = get("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", "?limit=2").ok();
    let second = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": list["items"][1]["metadata"]});
    assert_eq!((&metadata["items"][1], &metadata["metadata"]["remainingItemCount"]), (&second, &json!(1)));

    let table = get("application/json;as=Table;g=meta.k8s.io;v=v1", "?includeObject=Object").ok();
    assert_eq!((&table["rows"][2]["cells"][0], &table["rows"][2]["object"]), (&json!("c"), &list["items"][2]));
    assert_eq!(get("application/xml", "").code, 406);
    assert_eq!(
        hub.kubectl(&["get", "configmaps", "--chunk-size=1", "-o=name"]).ok(),
        "configmap/a\nconfigmap/b\nconfigmap/c\n"
    );
}

on_both_stores!(a_watch_marks_the_end_of_its_initial_events_and_resumes_from_a_bookmark);
fn a_watch_marks_the_end_of_its_initial_events_and_resumes_from_a_bookmark(backend: Backend) {
    let hub = Hub::start_with(backend, &[]);
    hub.create(&config_map("before"));
    let mut events =
        hub.watch(&format!("{MAPS}?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"));
    hub.patch(&format!("{MAPS}/before"), &json!({"data": {"a": "1"}}));
    let [added, end, modified] = [(); 3].map(|()| events.next().unwrap());
    assert_eq!([&added["type"], &end["type"], &modified["type"]], ["ADDED", "BOOKMARK", "MODIFIED"]);
    assert_eq!(end["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");

    let since = end["object"]["metadata"]["resourceVersion"].as_str().unwrap();
    let resumed =
        Vec::from_iter(hub.watch(&format!("{MAPS}?resourceVersion={since}&timeoutSeconds=1&allowWatchBookmarks=true")));
    assert_eq!((resumed.len(), &resumed[0], &resumed[1]["type"]), (2, &modified, &json!("BOOKMARK")));
}

#[test]
fn a_mistaken_option_is_refused_and_deletes_nothing() {
    let hub = Hub::start();
    let kept = hub.create(&config_map("kept"));
    let cases = [
        ("DELETE", "/kept?dryRun=true", JSON, "", 422),
        ("DELETE", "/kept", JSON, r#"{"dryRun": "All"}"#, 400),
        ("DELETE", "/kept", JSON, r#"{"dryRun": ["All"]}"#, 200),
        ("DELETE", "/kept", JSON, r#"{"preconditions": {"resourceVersion": 1}}"#, 400),
        ("DELETE", "/kept?propagationPolicy=Never", JSON, "", 422),
        ("DELETE", "?labelSelector=a%20in", JSON, "", 400),
        ("DELETE", "?limit=1", JSON, "", 400),
        ("PATCH", "/kept", JSON, "{}", 415),
        ("PATCH", "/kept?force=true", MERGE, "{}", 422),
        ("PATCH", "/kept?fieldValidation=Strict", MERGE, r#"{"dta": {}}"#, 422),
    ];
    for (method, suffix, content_type, body, code) in cases {
        assert_eq!(
            hub.send(method, &format!("{MAPS}{suffix}"), content_type, body).code,
            code,
            "{method} {suffix} {body}"
        );
    }
    assert_eq!(hub.get(&format!("{MAPS}/kept")), Some(kept));
    let warned = hub.send("PATCH", &format!("{MAPS}/kept"), MERGE, r#"{"dta": {}}"#);
    assert_eq!(warned.headers["warning"], r#"299 - "unknown field \"dta\"""#);
}

#[test]
fn http2_is_served_and_a_head_request_gets_no_body() {
    let hub = Hub::start();
    let mut tls = admin_tls(&hub);
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let bodies = block_on(async {
        let socket = tokio::net::TcpStream::connect(hub.url().trim_start_matches("https://")).await.unwrap();
        let stream = TlsConnector::from(Arc::new(tls)).connect("localhost".try_into().unwrap(), socket).await.unwrap();
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
        tokio::spawn(connection);
        let mut bodies = Vec::new();
        for method in ["GET", "HEAD"] {
            let request = http::Request::builder().method(method).uri("https://localhost/livez").body(String::new());
            bodies.push(sender.send_request(request.unwrap()).await.unwrap().collect().await.unwrap().to_bytes());
        }
        bodies
    });
    assert_eq!(bodies, ["ok", ""]);
}
