//! `flotilla ingress`: the HTTP data plane for MultiClusterIngresses and Gateway API.
//!
//! The controller follows the hub and publishes snapshots of routes and endpoints. Worker threads serve from the latest,
//! and a request keeps the route that it began with. So no change needs a reload, and no request waits for the hub.

mod access_log;
mod backends;
mod controller;
mod filters;
mod gateway;
mod health;
mod limiter;
pub mod message;
mod meters;
mod metrics;
mod routes;
mod secrets;
mod shards;
mod sightings;
mod status;
mod tls;
mod worker;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flotilla_client::Client;
use futures::future::LocalBoxFuture;
use ipnet::IpNet;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::backends::Directory;
use self::controller::Controller;
use self::health::Health;
use self::message::Refusal;
use self::meters::Meters;
use self::metrics::Page;
use self::routes::{Owner, Report, Route, Stock, Table};
use self::sightings::Lookout;
use self::tls::Acceptor;
use self::worker::{Door, Parts};
use crate::proxy::sockets;
use crate::report::Reporter;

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
    pub has_spare_core: bool,
    pub publish_addresses: Vec<String>,
    pub trusted_proxies: Vec<IpNet>,
    /// Whether their connections start with a PROXY header.
    pub proxy_protocol: bool,
    pub access_log: Option<PathBuf>,
    pub connect_timeout: Duration,
    pub timeout: Duration,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub drain_timeout: Duration,
}

/// What the ingress knows, at one moment. Hold one only briefly: until the last is dropped, its clusters count as in use.
#[derive(Default)]
struct Snapshot {
    table: Arc<Table>,
    directory: Directory,
    reports: Arc<[Report]>,
    /// The names of those that have joined.
    clusters: HashSet<String>,
}

/// Serves from the moment that the hub has answered until `stop`, and then lets the requests in flight finish.
pub fn run(hub: Client, settings: Settings, stop: LocalBoxFuture<'_, ()>) -> LocalBoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let (settings, mut stop) = (Arc::new(settings), std::pin::pin!(stop));
        let (publish, snapshots) = watch::channel(Arc::default());
        let (serving, draining) = (CancellationToken::new(), CancellationToken::new());
        let unrouted = Arc::new(Owner::new("".into()));
        let listeners = listen(&settings, &snapshots)?;
        let log = settings.access_log.as_ref().map(|path| access_log::open(path, settings.threads)).transpose()?;
        let (mut buffers, log_writer) = log.map_or((Vec::new(), None), |(buffers, writer)| (buffers, Some(writer)));

        let mut tasks = JoinSet::new();
        if let Some(address) = settings.metrics {
            let listener =
                tokio::net::TcpListener::bind(address).await.with_context(|| cannot_listen(address, "metrics"))?;
            let (serving, draining) = (serving.clone(), draining.clone());
            let (snapshots, unrouted, token_file) =
                (snapshots.clone(), unrouted.clone(), settings.metrics_token_file.clone());
            tasks.spawn(Page { snapshots, unrouted, serving, draining, token_file }.serve(listener));
        }
        let meters = Meters::new(settings.threads);
        let lookout = Lookout::new(meters.clone());
        let controller = Controller::start(hub.clone(), Stock::new(settings.clone(), meters.clone()));
        let ingresses = controller.ingresses.clone();
        tasks.spawn(status::Writer::new(hub.clone(), &settings.publish_addresses, ingresses, snapshots.clone()).run());
        tasks.spawn(controller.run(publish, lookout.clone(), serving.clone()));
        tasks.spawn(controller::keep_in_touch(hub.clone()));
        tokio::select! {
            () = serving.cancelled() => {}
            () = &mut stop => return Ok(()),
        }

        let reporter = Reporter::start(hub, "ingress", move || lookout.look());

        // Two files for each connection, and a fifth of them all for idle connections to endpoints, and to the hub.
        let max_connections = sockets::file_limit() / 5 * 2 / settings.threads;
        let (mut workers, _stops_workers) = (JoinSet::new(), draining.clone().drop_guard());
        let health = Health::new(snapshots.clone());
        for (index, listeners) in listeners.into_iter().enumerate() {
            let parts = Parts {
                flights: meters.flights_of(index),
                settings: settings.clone(),
                snapshots: snapshots.clone(),
                health: health.clone(),
                listeners,
                max_connections,
                log: buffers.pop(),
                no_route: Route::new(unrouted.clone(), Err(Refusal::NO_ROUTE), &settings),
                draining: draining.clone(),
            };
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
        reporter.resign().await;
        let flushed = async {
            while log_writer.as_ref().is_some_and(|writer| !writer.is_finished()) {
                tokio::time::sleep(LOG_FLUSH_TIMEOUT / 100).await;
            }
        };
        tokio::time::timeout(LOG_FLUSH_TIMEOUT, flushed).await.ok();
        Ok(())
    })
}

type Listeners = Vec<(std::net::TcpListener, Door)>;

/// Each worker's.
fn listen(settings: &Settings, snapshots: &watch::Receiver<Arc<Snapshot>>) -> Result<Vec<Listeners>> {
    let mut all: Vec<Listeners> = (0..settings.threads).map(|_| Vec::new()).collect();
    for (addresses, flag) in [(&settings.http, "http"), (&settings.https, "https")] {
        for &address in addresses {
            let tls = (flag == "https").then(|| Acceptor::new(snapshots.clone(), address.port())).transpose()?;
            let door = Door { port: address.port(), tls };
            let bound = sockets::listen(address, settings.threads).with_context(|| cannot_listen(address, flag))?;
            #[cfg(target_os = "linux")]
            bound.iter().try_for_each(sockets::tune_for_http)?;
            all.iter_mut().zip(bound).for_each(|(own, listener)| own.push((listener.into(), door.clone())));
        }
    }
    Ok(all)
}

fn cannot_listen(address: SocketAddr, flag: &str) -> String {
    format!("cannot listen on {address}: try another --{flag}")
}
