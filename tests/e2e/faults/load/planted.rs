//! A stand-in server with one bug, to show that the checkers object to it and not to the same server without.
//!
//! It runs in this process, so its metrics count what it holds: the bytes that it keeps, its tasks and its sockets.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::checks::{MIB, Usage, endure, stays_flat};
use super::wire::{MAPS, Target};
use super::{SLACK, clients, soak};
use crate::harness::{Api, Pki, block_on};

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    None,
    /// Makes each reply whole, and keeps it.
    KeepsReplies,
    KeepsBodies,
    /// As if it had run out of descriptors.
    StopsAccepting,
    OneNamespaceTakesAll,
    LeaksTasks,
    LeaksDescriptors,
}

struct StandIn {
    bug: Bug,
    tasks: TaskTracker,
    kept: Mutex<Vec<Bytes>>,
    /// A clone for each open socket.
    sockets: Arc<()>,
    leaked: Mutex<Vec<(TcpListener, Arc<()>)>>,
}

#[test]
fn the_load_checker_objects_to_each_planted_bug() {
    let cases = [
        (Bug::None, None),
        (Bug::KeepsReplies, Some("memory grew")),
        (Bug::KeepsBodies, Some("memory grew")),
        (Bug::StopsAccepting, Some(" failed: Err")),
        (Bug::OneNamespaceTakesAll, Some("another namespace's write failed")),
    ];
    for (bug, objection) in cases {
        let (target, _server) = start(bug);
        let load = async {
            (
                clients::stall(&target, [4, 4, 2]).await,
                clients::flood(&target, 8, 1).await,
                clients::open_halfway(&target, 100).await,
            )
        };
        let allowed = Usage { bytes: 4 * MIB, tasks: 120 + SLACK.tasks, descriptors: 120 + SLACK.descriptors };
        assert_verdict(block_on(endure(&target, allowed, load)).err(), objection);
    }
}

#[test]
fn the_soak_checker_objects_to_each_planted_leak() {
    let cases = [
        (Bug::None, None),
        (Bug::KeepsReplies, Some("memory grew")),
        (Bug::LeaksTasks, Some("tasks grew")),
        (Bug::LeaksDescriptors, Some("descriptors grew")),
    ];
    for (bug, objection) in cases {
        let (target, _server) = start(bug);
        let patience = Duration::from_secs(if bug == Bug::None { 30 } else { 0 });
        let round = |_| drop(block_on(target.ask("GET", MAPS, "")).unwrap());
        assert_verdict(stays_flat(&target, 9, soak::ALLOWED, patience, round).err(), objection);
    }
}

#[track_caller]
fn assert_verdict(found: Option<String>, wanted: Option<&str>) {
    let agrees = found
        .as_ref()
        .zip(wanted)
        .map_or(found.is_none() && wanted.is_none(), |(found, wanted)| found.contains(wanted));
    assert!(agrees, "the checker said {found:?}, and should say {wanted:?}");
}

fn start(bug: Bug) -> (Target, AbortOnDropHandle<()>) {
    let (pki, listener) = (Pki::generate(), block_on(TcpListener::bind("127.0.0.1:0")).unwrap());
    let chain = vec![CertificateDer::from_pem_file(&pki.cert).unwrap()];
    let key = PrivateKeyDer::from_pem_file(&pki.key).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = TlsAcceptor::from(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key).unwrap()));
    let kubeconfig = pki.kubeconfig("stand-in", &format!("https://{}", listener.local_addr().unwrap()));
    let (tasks, kept, sockets, leaked) = Default::default();
    let server = Arc::new(StandIn { bug, tasks, kept, sockets, leaked });
    let serving = async move {
        let mut has_stopped = false;
        while let Ok((stream, _)) = listener.accept().await {
            has_stopped |= bug == Bug::StopsAccepting && server.tasks.len() >= 40;
            if !has_stopped {
                server.tasks.spawn(server.clone().serve(tls.clone(), stream));
            }
        }
    };
    (
        Target::of(&Api::new(&kubeconfig)),
        block_on(async { Some(AbortOnDropHandle::new(tokio::spawn(serving))) }).unwrap(),
    )
}

impl StandIn {
    async fn serve(self: Arc<Self>, tls: TlsAcceptor, stream: TcpStream) {
        let _socket = self.sockets.clone();
        let Ok(stream) = tls.accept(stream).await else { return };
        let (builder, service) =
            (auto::Builder::new(TokioExecutor::new()), service_fn(move |request| self.clone().answer(request)));
        builder.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> anyhow::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let is_busy = Arc::strong_count(&self.sockets) > 40;
        let code = match (head.method, head.uri.path() == MAPS, self.bug) {
            (Method::POST, false, Bug::OneNamespaceTakesAll) if is_busy => 429,
            (Method::POST, ..) => 201,
            _ => 200,
        };
        match self.bug {
            _ if head.uri.path() != MAPS => {}
            Bug::KeepsReplies if code == 200 => self.kept.lock().push(vec![0; 8 << 20].into()),
            Bug::KeepsBodies => self.kept.lock().push(body),
            Bug::LeaksTasks => drop(self.tasks.spawn(std::future::pending::<()>())),
            Bug::LeaksDescriptors => {
                let socket = TcpListener::bind("127.0.0.1:0").await?;
                self.leaked.lock().push((socket, self.sockets.clone()));
            }
            _ => {}
        }
        let bytes: usize = self.kept.lock().iter().map(Bytes::len).sum();
        let (tasks, sockets) = (self.tasks.len(), Arc::strong_count(&self.sockets));
        let metrics =
            format!("process_resident_memory_bytes {bytes}\nflotilla_tasks {tasks}\nprocess_open_fds {sockets}\n");
        Ok(Response::builder().status(code).body(metrics.into())?)
    }
}
