//! Counters for each ingress, and the page with `/metrics`, `/healthz` and `/readyz`.
//!
//! No label comes from a request.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use flotilla_metrics::{register, render};
use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Snapshot;
use super::access_log::Outcome;
use super::meters::{BUCKETS, bucket};
use super::routes::Owner;
use super::shards::{Seat, Shards};
use crate::monitor;

pub static OPEN_CONNECTIONS: LazyLock<Gauge> =
    LazyLock::new(|| register("flotilla_ingress_open_connections", "Connections from clients"));
pub static DROPPED_LINES: LazyLock<Counter> =
    LazyLock::new(|| register("flotilla_ingress_access_log_dropped_lines", "Lines that could not be written in time"));

#[derive(Default)]
pub struct Counts(Shards<COUNTERS>);

const MICROS: usize = 0;
const BYTES: usize = 1;
const RETRIES: usize = 2;
/// From 1xx to 5xx.
const FIRST_CLASS: usize = 3;
const FIRST_BUCKET: usize = FIRST_CLASS + 5;
const COUNTERS: usize = FIRST_BUCKET + BUCKETS.len() + 1;

pub struct Page {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pub unrouted: Arc<Owner>,
    pub serving: CancellationToken,
    pub draining: CancellationToken,
    pub token_file: Option<PathBuf>,
}

impl Counts {
    pub fn add(&self, seat: Seat, outcome: &Outcome) {
        self.0.add(seat, FIRST_CLASS + usize::from(outcome.status / 100).clamp(1, 5) - 1, 1);
        self.0.add(seat, FIRST_BUCKET + bucket(outcome.took), 1);
        self.0.add(seat, MICROS, outcome.took.as_micros() as u64);
        self.0.add(seat, BYTES, outcome.bytes);
        self.0.add(seat, RETRIES, outcome.retries.into());
    }
}

impl Page {
    pub async fn serve(self, listener: TcpListener) {
        LazyLock::force(&OPEN_CONNECTIONS);
        LazyLock::force(&DROPPED_LINES);
        monitor::serve(listener, move |request| self.answer(request)).await;
    }

    fn answer(&self, request: &Request<Incoming>) -> (StatusCode, String) {
        let obstacle = match () {
            () if self.draining.is_cancelled() => Some("stopping"),
            () => (!self.serving.is_cancelled()).then_some("waiting for the hub"),
        };
        match request.uri().path() {
            "/metrics" if self.lets_in(request) => (StatusCode::OK, self.text().unwrap_or_default() + &render()),
            "/metrics" => (StatusCode::UNAUTHORIZED, "send the bearer token that --metrics-token-file holds\n".into()),
            path => monitor::health(path, obstacle),
        }
    }

    /// The metrics name every team's Services. A file that is missing or empty lets nobody in.
    fn lets_in(&self, request: &Request<Incoming>) -> bool {
        let Some(file) = &self.token_file else { return true };
        let token = flotilla_files::read_text(file).unwrap_or_default();
        let shown = request.headers().get(header::AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        shown.is_some_and(|shown| !shown.is_empty() && verify_slices_are_equal(shown, token.trim().as_bytes()).is_ok())
    }

    /// Written here because the library's histogram takes a lock. The labels are object names, which need no escaping.
    fn text(&self) -> Result<String, fmt::Error> {
        let (snapshot, mut out) = (self.snapshots.borrow().clone(), String::new());
        let owners = snapshot.table.routes.iter().map(|route| &route.owner).chain([&self.unrouted]);
        let all = BTreeMap::from_iter(owners.map(|owner| (&*owner.name, &owner.counts.0)));
        let family = |out: &mut String, name: &str, kind: &str, help: &str| {
            let name = format!("flotilla_ingress_{name}");
            writeln!(out, "# HELP {name} {help}.\n# TYPE {name} {kind}").map(|()| name)
        };

        let name = family(&mut out, "requests", "counter", "Requests that have ended")?;
        for ((ingress, counts), class) in all.iter().flat_map(|each| (0..5).map(move |class| (each, class))) {
            let count = counts.sum(FIRST_CLASS + class);
            writeln!(out, "{name}_total{{ingress=\"{ingress}\",code=\"{}xx\"}} {count}", class + 1)?;
        }
        let name = family(&mut out, "request_duration_seconds", "histogram", "From a request's head to its end")?;
        for (ingress, counts) in &all {
            let mut count = 0;
            for bucket in 0..=BUCKETS.len() {
                count += counts.sum(FIRST_BUCKET + bucket);
                let bound = BUCKETS.get(bucket).map_or("+Inf".into(), |micros| format!("{:?}", *micros as f64 / 1e6));
                writeln!(out, "{name}_bucket{{ingress=\"{ingress}\",le=\"{bound}\"}} {count}")?;
            }
            let seconds = counts.sum(MICROS) as f64 / 1e6;
            writeln!(
                out,
                "{name}_sum{{ingress=\"{ingress}\"}} {seconds}\n{name}_count{{ingress=\"{ingress}\"}} {count}"
            )?;
        }
        let name = family(&mut out, "response_bytes", "counter", "Bytes in the bodies of responses")?;
        for (ingress, counts) in &all {
            writeln!(out, "{name}_total{{ingress=\"{ingress}\"}} {}", counts.sum(BYTES))?;
        }
        let name = family(&mut out, "retries", "counter", "Attempts after a request's first")?;
        for (ingress, counts) in &all {
            writeln!(out, "{name}_total{{ingress=\"{ingress}\"}} {}", counts.sum(RETRIES))?;
        }
        let name = family(&mut out, "endpoints", "gauge", "Addresses that a back end has in a cluster")?;
        let mut sizes = BTreeMap::new();
        for (route, backend) in snapshot.table.routes.iter().flat_map(|it| it.backends().map(move |to| (it, to))) {
            let Some((target, endpoints)) = backend.destination.target().zip(snapshot.directory.of(backend)) else {
                continue;
            };
            for group in &endpoints.groups {
                let (ingress, cluster) = (&route.owner.name, &group.cluster);
                sizes.insert(
                    format!("ingress=\"{ingress}\",backend=\"{target}\",cluster=\"{cluster}\""),
                    group.addresses.len(),
                );
            }
        }
        sizes.iter().try_for_each(|(labels, size)| writeln!(out, "{name}{{{labels}}} {size}"))?;
        Ok(out)
    }
}
