//! An agent's client on HTTP/2, which the meddler does not speak.

use std::sync::Arc;
use std::time::Duration;

use flotilla_client::{Client, Config, Identity, JSON, is_replaced, load_config};
use futures::future::try_join_all;

use crate::harness::scene::namespace;
use crate::harness::{Cable, Fault, Hub, block_on, eventually};

const NAMESPACES: &str = "/api/v1/namespaces";
const WATCH: &str = "/api/v1/namespaces?watch=true";

fn client(server: &Hub, url: &str, id: &str) -> Client {
    let identity = Arc::new(Identity::default());
    identity.expect(id);
    let (cluster_url, config) = (url.parse().unwrap(), load_config(Some(&server.kubeconfig), None).unwrap());
    let config = Config { cluster_url, shares_connections: true, ..config };
    Client::for_member(config, &Default::default(), identity).unwrap()
}

/// Those that have carried a request.
fn connections(server: &Hub) -> usize {
    let metrics = server.send("GET", "/metrics", JSON, "").text;
    let line = metrics.lines().find(|line| line.starts_with(r#"flotilla_connections{authenticated="true"}"#));
    line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).unwrap()
}

#[test]
fn requests_share_a_connection_until_it_is_full_or_silent_and_none_reaches_a_stranger() {
    let server = Hub::start();
    let cable = Cable::to(&server.url().replace("https", "http"));
    let url = cable.url.replace("http", "https");
    let id = server.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"].take();
    let (member, others) = (client(&server, &url, id.as_str().unwrap()), connections(&server));
    let has = |count| eventually("it has so many connections", || connections(&server) == others + count);
    let watches = |count| block_on(try_join_all((0..count).map(|_| member.chunks(WATCH, JSON)))).unwrap();

    let first = watches(60);
    block_on(try_join_all((0..30).map(|_| member.get(NAMESPACES)))).unwrap();
    has(1);
    let more = watches(60);
    block_on(member.get(NAMESPACES)).unwrap();
    has(2);
    drop(more);
    eventually("the spare one has gone", || {
        block_on(member.get(NAMESPACES)).is_ok() && connections(&server) == others + 1
    });

    cable.fail(Fault::Silent);
    block_on(async { tokio::time::timeout(Duration::from_millis(2100), member.get(NAMESPACES)).await }).unwrap_err();
    cable.mend();
    block_on(member.get(NAMESPACES)).unwrap();
    has(2);
    drop(first);
    has(1);

    let astray = client(&server, &url, "another");
    assert!(is_replaced(&block_on(astray.create(NAMESPACES, &namespace("stray"))).unwrap_err()));
    assert_eq!(server.get("/api/v1/namespaces/stray"), None);
}
