//! `flotilla ingress`: the HTTP data plane for MultiClusterIngresses.
//!
//! The controller follows the hub and publishes tables of routes. Worker threads serve from the latest table, and a
//! request keeps the route that it began with. So no change needs a reload, and no request waits for the hub.

mod access_log;
mod certificates;
mod controller;
pub mod message;
mod metrics;
mod routes;
mod status;
mod worker;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_client::Client;
use futures::future::LocalBoxFuture;
use ipnet::IpNet;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::metrics::{Counts, Page};
use self::routes::Route;
use self::worker::Parts;
use crate::proxy::sockets;

const API_VERSION: &str = "networking.karmada.io/v1alpha1";
const PLURAL: &str = "multiclusteringresses";
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Settings {
    pub class: String,
    pub http: Vec<SocketAddr>,
    pub https: Vec<SocketAddr>,
    pub metrics: Option<SocketAddr>,
    pub metrics_token_file: Option<PathBuf>,
    pub threads: usize,
    pub publish_addresses: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    pub access_log: Option<PathBuf>,
    pub connect_timeout: Duration,
    pub timeout: Duration,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub drain_timeout: Duration,
}

/// Serves from the moment that the hub has answered until `stop`, and then lets the requests in flight finish.
pub fn run(hub: Client, settings: Settings, stop: LocalBoxFuture<'_, ()>) -> LocalBoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let (settings, mut stop) = (Arc::new(settings), std::pin::pin!(stop));
        let ((publish, tables), (report, reports)) = (watch::channel(Arc::default()), watch::channel(Vec::new()));
        let (serving, draining) = (CancellationToken::new(), CancellationToken::new());
        let unrouted = Arc::new(Counts::new(settings.threads));
        let listeners = listen(&settings, certificates::acceptor(tables.clone())?)?;
        let log = settings.access_log.as_ref().map(|path| access_log::open(path, settings.threads)).transpose()?;
        let (mut buffers, log_writer) = log.map_or((Vec::new(), None), |(buffers, writer)| (buffers, Some(writer)));

        let mut tasks = JoinSet::new();
        if let Some(address) = settings.metrics {
            let listener =
                tokio::net::TcpListener::bind(address).await.with_context(|| cannot_listen(address, "metrics"))?;
            let (serving, draining) = (serving.clone(), draining.clone());
            let (tables, unrouted, token_file) =
                (tables.clone(), unrouted.clone(), settings.metrics_token_file.clone());
            tasks.spawn(Page { tables, unrouted, serving, draining, token_file }.serve(listener));
        }
        tasks.spawn(controller::run(hub.clone(), settings.clone(), publish, report, serving.clone()));
        tasks.spawn(controller::keep_in_touch(hub.clone()));
        tasks.spawn(status::run(hub, settings.publish_addresses.clone(), reports));
        tokio::select! {
            () = serving.cancelled() => {}
            () = &mut stop => return Ok(()),
        }

        // Two files for each connection, and a fifth of them all for idle connections to endpoints, and to the hub.
        let max_connections = sockets::file_limit() / 5 * 2 / settings.threads;
        let (mut workers, _stops_workers) = (JoinSet::new(), draining.clone().drop_guard());
        for (index, listeners) in listeners.into_iter().enumerate() {
            let no_route = Route::new("".into(), unrouted.clone(), &settings);
            let (settings, tables, draining, log) = (settings.clone(), tables.clone(), draining.clone(), buffers.pop());
            let parts = Parts { index, settings, tables, listeners, max_connections, log, no_route, draining };
            workers.spawn_blocking(|| worker::run(parts));
        }
        tracing::info!(class = settings.class, http = ?settings.http, https = ?settings.https, threads = settings.threads, "serving");
        tokio::select! {
            () = stop => {}
            Some(ended) = workers.join_next() => return ended?.context("a worker thread failed"),
            Some(ended) = tasks.join_next() => bail!("the ingress stopped following the hub: {ended:?}"),
        }

        tracing::info!("no longer listening; requests in flight have {:?} to finish", settings.drain_timeout);
        draining.cancel();
        workers.join_all().await.into_iter().collect::<Result<()>>()?;
        let flushed = async {
            while log_writer.as_ref().is_some_and(|writer| !writer.is_finished()) {
                tokio::time::sleep(LOG_FLUSH_TIMEOUT / 100).await;
            }
        };
        tokio::time::timeout(LOG_FLUSH_TIMEOUT, flushed).await.ok();
        Ok(())
    })
}

type Listeners = Vec<(TcpListener, Option<TlsAcceptor>)>;

/// Each worker's.
fn listen(settings: &Settings, acceptor: TlsAcceptor) -> Result<Vec<Listeners>> {
    let mut all: Vec<Listeners> = (0..settings.threads).map(|_| Vec::new()).collect();
    for (addresses, flag, tls) in [(&settings.http, "http", None), (&settings.https, "https", Some(acceptor))] {
        for &address in addresses {
            let bound = sockets::listen(address, settings.threads).with_context(|| cannot_listen(address, flag))?;
            all.iter_mut().zip(bound).for_each(|(own, listener)| own.push((listener.into(), tls.clone())));
        }
    }
    Ok(all)
}

fn cannot_listen(address: SocketAddr, flag: &str) -> String {
    format!("cannot listen on {address}: try another --{flag}")
}
