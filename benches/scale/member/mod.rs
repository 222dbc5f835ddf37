//! A simulated member: a TLS server on loopback that speaks as much of the Kubernetes API as an agent needs.

mod api;
pub mod discovery;
mod objects;
mod state;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use self::state::State;

type Shared = Arc<Mutex<State>>;

/// The certificate that all members present.
pub struct Identity {
    pub pem: String,
    acceptor: TlsAcceptor,
}

impl Identity {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { pem: made.cert.pem(), acceptor: Arc::new(config).into() })
    }
}

pub struct Member {
    pub address: SocketAddr,
    state: Shared,
    server: AbortOnDropHandle<()>,
}

impl Member {
    /// `id` is the UID of its `kube-system`.
    pub async fn start(id: String, identity: &Identity) -> Result<Self> {
        let (listener, state) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, Arc::new(Mutex::new(State::new(id))));
        let address = listener.local_addr()?;
        let server = tokio::spawn(serve(listener, identity.acceptor.clone(), state.clone()));
        Ok(Self { address, state, server: AbortOnDropHandle::new(server) })
    }

    /// Cuts its connections and refuses new ones. Its copies no longer count.
    pub fn stop(&self) {
        self.server.abort();
        self.state.lock().ready = 0;
    }

    /// How many Deployments it has reported ready.
    pub fn ready(&self) -> usize {
        self.state.lock().ready
    }

    /// Refused ones too.
    pub fn writes(&self) -> usize {
        self.state.lock().writes
    }

    /// How many times it has been sent a changed Deployment that has the probe's name.
    pub fn changes(&self) -> usize {
        self.state.lock().changes.len()
    }

    /// When it got this change of the probe, or a later one.
    pub fn received(&self, change: usize) -> Option<Instant> {
        let changes = &self.state.lock().changes;
        changes.get(changes.partition_point(|(number, _)| *number < change)).map(|(_, when)| *when)
    }

    /// Whether someone watches its pods, and its Deployments if it has any.
    pub fn is_followed(&self) -> bool {
        let state = self.state.lock();
        state.is_watched(state::PODS) && (state.ready == 0 || state.is_watched(state::DEPLOYMENTS))
    }
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor, state: Shared) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => drop(connections.spawn(converse(socket, acceptor.clone(), state.clone()))),
                Err(error) => {
                    eprintln!("a member cannot accept a connection: {error}");
                    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                }
            },
        }
    }
}

async fn converse(socket: TcpStream, acceptor: TlsAcceptor, state: Shared) -> Result<(), tokio::io::Error> {
    socket.set_nodelay(true)?;
    let stream = TokioIo::new(acceptor.accept(socket).await?);
    let service = service_fn(move |request| api::answer(state.clone(), request).map(Ok::<_, Infallible>));
    auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.map_err(tokio::io::Error::other)
}
