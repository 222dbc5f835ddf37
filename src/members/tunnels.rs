//! The hub's end of the agents' tunnels. An agent holds one, to whichever replica it reached.
//!
//! Any other replica asks that one for a stream, and that one never asks a third, so nothing can loop.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_client::tunnel::{self, MAX_STREAMS};
use flotilla_client::{self as client, Client, Config};
use flotilla_pki::Pki;
use flotilla_store::registry::Registry;
use http::{Request, Response};
use http_body_util::{Empty, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::holder::Holder;

/// With a cluster's name after it, where one replica asks another for a stream.
pub const RELAY_PATH: &str = "/flotilla/tunnels/";

const CHECK_EVERY: Duration = Duration::from_secs(1);
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
const PIPE_BYTES: usize = 64 << 10;

type Sender = http2::SendRequest<Empty<Bytes>>;

pub struct Tunnels {
    registry: Registry,
    pki: watch::Receiver<Arc<Pki>>,
    /// Each cluster's, the newest last. There are two while an agent is being replaced.
    held: Mutex<HashMap<String, Vec<Arc<Sender>>>>,
}

impl Tunnels {
    pub(super) fn new(registry: Registry, pki: watch::Receiver<Arc<Pki>>) -> Self {
        Self { registry, pki, held: Mutex::default() }
    }

    /// Uses a connection from the agent of `cluster` until it ends, or the agent is no longer welcome. `address` is
    /// where the other replicas reach this one.
    pub async fn hold(
        &self,
        cluster: &str,
        address: &str,
        connection: OnUpgrade,
        is_welcome: impl Fn() -> bool,
    ) -> hyper::Result<()> {
        // hyper drives a client's connection in a task of its own, which lasts while any stream does. Through this
        // pipe, the agent's connection and every stream on it end when this function does.
        let (mut near, far) = tokio::io::duplex(PIPE_BYTES);
        let mut agent = TokioIo::new(connection.await?);
        let handshake = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(tunnel::PING_EVERY)
            .keep_alive_timeout(tunnel::PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(tunnel::STREAM_WINDOW)
            .initial_connection_window_size(tunnel::CONNECTION_WINDOW)
            .handshake(TokioIo::new(far));
        let (sender, driver) = handshake.await?;
        let sender: Arc<Sender> = Arc::new(sender);
        self.held.lock().entry(cluster.into()).or_default().push(sender.clone());
        tracing::info!(cluster, "its agent has opened a tunnel");
        tokio::select! {
            _ = driver => {}
            _ = tokio::io::copy_bidirectional(&mut agent, &mut near) => {}
            () = self.announce(cluster, address) => {}
            () = async { while is_welcome() { sleep(CHECK_EVERY).await } } => {}
        }
        drop((agent, near));
        tracing::info!(cluster, "its agent's tunnel has closed");
        self.held.lock().retain(|_, all| {
            all.retain(|other| !Arc::ptr_eq(other, &sender));
            !all.is_empty()
        });
        if let Some(holder) = Holder::of(&self.registry, cluster).filter(|holder| holder.address == address) {
            holder.retract(&self.registry).await;
        }
        Ok(())
    }

    /// Claims the cluster's Lease once, and again whenever it has gone.
    async fn announce(&self, cluster: &str, address: &str) {
        let mut has_claimed = false;
        loop {
            if !has_claimed || Holder::of(&self.registry, cluster).is_none() {
                let claim = Holder::claim(&self.registry, cluster, address).await;
                has_claimed = claim.inspect_err(|error| tracing::debug!(%error, "cannot claim a tunnel")).is_ok();
            }
            sleep(CHECK_EVERY).await;
        }
    }

    /// Whether any replica is known to hold one.
    pub(super) fn is_open(&self, cluster: &str) -> bool {
        self.sender(cluster).is_some() || Holder::of(&self.registry, cluster).is_some()
    }

    pub(super) async fn send(&self, cluster: &str, request: Request<Bytes>) -> Result<Response<Incoming>, ApiError> {
        let stream = match (self.sender(cluster), Holder::of(&self.registry, cluster)) {
            (None, Some(holder)) => self.stream_from(holder, cluster).await?,
            _ => self.stream(cluster).await?,
        };
        let stream = stream.await.map_err(broken)?;
        let (mut sender, connection) = http1::handshake(stream).await.map_err(broken)?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request.map(Full::new)).await.map_err(broken)
    }

    /// A new stream on a tunnel that this replica holds.
    pub async fn stream(&self, cluster: &str) -> Result<OnUpgrade, ApiError> {
        let absent = || ApiError::unavailable("its agent is not connected to the hub: see the agent's log");
        let mut sender = self.sender(cluster).ok_or_else(absent)?;
        let connect = Request::connect("member:443").body(Empty::new()).map_err(ApiError::internal)?;
        let stuck = |_| ApiError::unavailable(format!("its tunnel is silent, or has {MAX_STREAMS} requests open"));
        let reply = timeout(OPEN_TIMEOUT, sender.send_request(connect)).await.map_err(stuck)?.map_err(broken)?;
        Ok(hyper::upgrade::on(reply))
    }

    async fn stream_from(&self, holder: Holder, cluster: &str) -> Result<OnUpgrade, ApiError> {
        let (replica, path) = (self.replica(&holder.address)?, format!("{RELAY_PATH}{cluster}"));
        // A little longer than that replica waits, so that its reason comes through.
        let error = match client::within(OPEN_TIMEOUT + CHECK_EVERY, replica.open_tunnel(&path)).await {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let why = format!("through the replica at {}, which held its tunnel: {}", holder.address, error.message);
        holder.retract(&self.registry).await;
        Err(ApiError::unavailable(why))
    }

    fn replica(&self, address: &str) -> Result<Client, ApiError> {
        let pki = self.pki.borrow().clone();
        let mut config = Config::new(format!("https://{address}").parse().map_err(ApiError::internal)?);
        config.is_near = true;
        config.root_cert = Some(pki.ca.bundle().iter().map(|ca| ca.to_vec()).collect());
        // Every replica's certificate has this name, whatever its address, and the CA signs no other server's.
        config.tls_server_name = Some("localhost".into());
        [config.login.certificate, config.login.key] = pki.admin_pem().map(|pem| Some(client::Pem::Text(pem.into())));
        Client::new(config)
    }

    fn sender(&self, cluster: &str) -> Option<Sender> {
        self.held.lock().get(cluster)?.last().map(|sender| Sender::clone(sender))
    }
}

fn broken(error: hyper::Error) -> ApiError {
    ApiError::unavailable(format!("its agent's tunnel broke: {error}"))
}
