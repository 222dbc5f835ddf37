//! One that is slow or gone must not hold up the others: readers of streams, and whole clusters.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs};

use bytes::Bytes;
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;

use super::fleet::{ISOLATED, run_in_a_network_of_its_own};
use super::origin::{Origin, Wire};
use super::secured::acceptor;
use super::{Ingress, dead_end, expose, nginx, put, route};
use crate::harness::{Hub, Pki, block_on, eventually, run};

/// `/endless` never ends. Anything else is one frame. Returns how many frames it has sent.
fn streamer(address: SocketAddr, most_streams: u32) -> Arc<AtomicUsize> {
    let sent = Arc::<AtomicUsize>::default();
    let counted = sent.clone();
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let (count, counted) = (if request.uri().path() == "/endless" { usize::MAX } else { 1 }, counted.clone());
        let frames = futures::stream::repeat(Bytes::from(vec![0; 1 << 16])).take(count).map(move |data| {
            counted.fetch_add(1, Relaxed);
            Ok::<_, Infallible>(Frame::data(data))
        });
        async move { Ok::<_, Infallible>(Response::new(StreamBody::new(frames))) }
    });
    block_on(async {
        let listener = tokio::net::TcpListener::bind(address).await.unwrap();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(
                    builder
                        .max_concurrent_streams(most_streams)
                        .serve_connection(TokioIo::new(stream), service.clone()),
                );
            }
        });
    });
    sent
}

/// A gRPC call on a connection of its own, once its head has come.
async fn call(port: u16, url: &str) -> Incoming {
    let stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let mut builder = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    let (mut sender, connection) =
        builder.initial_stream_window_size(1 << 16).handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    let request = Request::post(url).header("content-type", "application/grpc").body(Empty::<Bytes>::new()).unwrap();
    let response = sender.send_request(request).await.unwrap();
    assert_eq!(response.status(), 200);
    response.into_body()
}

#[test]
fn no_call_suffers_from_readers_that_stall_or_from_a_server_that_turns_it_away() {
    let hub = Hub::start();
    let servers = [("roomy", 100), ("narrow", 2)].map(|(name, most_streams)| {
        let address = dead_end();
        expose(&hub, name, "east", address);
        put(&hub, &route(name, &format!("{name}.test/"), name));
        (name, streamer(address, most_streams))
    });
    let address = dead_end();
    block_on(async { drop(tokio::spawn(fickle(tokio::net::TcpListener::bind(address).await.unwrap()))) });
    expose(&hub, "fickle", "east", address);
    put(&hub, &route("fickle", "fickle.test/", "fickle"));
    let ingress = Ingress::start(&hub, &["--access-log=off", "--timeout=20s"]);
    for _ in 0..3 {
        let call = ["--http2-prior-knowledge", "-HContent-Type: application/grpc", "-dmessage", "http://fickle.test/"];
        assert_eq!(ingress.curl(&call).ok(), "message");
    }
    for (name, sent) in servers {
        let (endless, short) = (format!("http://{name}.test/endless"), format!("http://{name}.test/short"));
        let _stalled = block_on(futures::future::join_all((0..16).map(|_| call(ingress.http, &endless))));
        eventually("each has filled its window", || sent.load(Relaxed) >= 16 * 16);
        for _ in 0..8 {
            let body = block_on(async { call(ingress.http, &short).await.collect().await });
            assert_eq!(body.unwrap().to_bytes().len(), 1 << 16, "{name}");
        }
    }
}

/// Turns every other call away unread, as a server does that is shutting down. It echoes the others.
async fn fickle(listener: tokio::net::TcpListener) {
    let calls = Arc::<AtomicUsize>::default();
    while let Ok((stream, _)) = listener.accept().await {
        let (calls, mut connection) = (calls.clone(), h2::server::handshake(stream).await.unwrap());
        tokio::spawn(async move {
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                let is_refused = calls.fetch_add(1, Relaxed).is_multiple_of(2);
                tokio::spawn(async move {
                    let data = request.into_body().data().await.unwrap().unwrap();
                    match is_refused {
                        true => respond.send_reset(h2::Reason::REFUSED_STREAM),
                        false => {
                            respond.send_response(Response::new(()), false).unwrap().send_data(data, true).unwrap()
                        }
                    }
                });
            }
        });
    }
}

#[test]
fn a_silent_cluster_costs_one_request_a_wait_and_probes_bring_it_back() {
    if env::var_os(ISOLATED).is_none() {
        return run_in_a_network_of_its_own();
    }
    let ip = |words: &str| run(Command::new("ip").args(words.split(' ')), "").ok();
    let (hub, pki) = (Hub::start(), Pki::generate_for("10.9.0.1"));
    let start = |service: &str, cluster: &str, number: u8, last: u8| {
        let origin = Origin::start_at(([10, number, 0, last], 8000 + u16::from(last)).into(), cluster);
        expose(&hub, service, cluster, origin.address);
        origin
    };
    let places = [("web", 1), ("web", 2), ("web", 3), ("api", 4)];
    let _origins = places.map(|(service, last)| [start(service, "east", 1, last), start(service, "west", 2, last)]);
    for service in ["web", "api"] {
        put(&hub, &nginx(route(service, &format!("{service}.test/"), service), &[("proxy-connect-timeout", "1")]));
    }

    // Only here can a test have an address that is not loopback, as an outside service must.
    let _guard = Origin::start_with(([10, 9, 0, 1], 443).into(), "", Some(acceptor(&pki, None)));
    for (name, url) in [("outside", "https://10.9.0.1/check"), ("local", "https://127.0.0.1/check")] {
        put(&hub, &nginx(route(name, &format!("{name}.test/"), "api"), &[("auth-url", url)]));
    }
    let log = crate::harness::scratch("access").join("log");
    let ingress = Ingress::start_with(&hub, &["--access-log", log.to_str().unwrap()], &[("SSL_CERT_FILE", &pki.ca)]);
    assert_eq!(Wire::open(ingress.http).get("outside.test/").0, 401);

    let visit = |url: &str| Wire::open(ingress.http).get(url);
    let run_of =
        |url: &str| Vec::from_iter((0..30).map(|_| visit(url)).inspect(|it| assert_eq!(it.0, 200)).map(|it| it.1));
    assert!(run_of("web.test/").contains(&"west".into()));
    // What goes to west now leaves by a wire with nothing at its end, on the connections that are open too.
    ip("link add void arp off type veth peer name nobody");
    ip("link set void up");
    ip("link set nobody up");
    ip("route add 10.2.0.0/16 dev void table local");
    let mut local = Wire::open(ingress.http);
    local.send("GET / HTTP/1.1\r\nHost: local.test\r\n\r\n");
    assert_eq!(run_of("web.test/silent"), ["east"; 30]);
    eventually("it is said", || ingress.process.log().contains("nothing in the cluster answers"));
    assert_eq!(run_of("api.test/silent"), ["east"; 30]);
    assert_eq!(local.response().0, 500);
    assert_eq!(run_of("web.test/silent"), ["east"; 30]);
    let retries = eventually("all are logged", || {
        let (text, parse) = (fs::read_to_string(&log).unwrap(), |line| serde_json::from_str::<Value>(line).ok());
        let lines = text.lines().filter_map(|line: &str| parse(line)).filter(|line| line["path"] == "/silent");
        Some(Vec::from_iter(lines.map(|line| line["retries"].as_u64().unwrap()))).filter(|all| all.len() == 90)
    });
    assert_eq!(retries.iter().sum::<u64>(), 1);

    ip("route del 10.2.0.0/16 dev void table local");
    eventually("a probe finds it", || ingress.process.log().contains("the cluster answers again"));
    eventually("it has traffic again", || visit("web.test/").1 == "west");
}
