//! Counters for each ingress, and the page with `/metrics`, `/healthz` and `/readyz`.
//!
//! Each worker counts in its own cache lines, and only a scrape adds them up. No label comes from a request.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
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

use super::access_log::Outcome;
use super::routes::Table;
use crate::monitor;

pub static OPEN_CONNECTIONS: LazyLock<Gauge> =
    LazyLock::new(|| register("flotilla_ingress_open_connections", "Connections from clients"));
pub static DROPPED_LINES: LazyLock<Counter> =
    LazyLock::new(|| register("flotilla_ingress_access_log_dropped_lines", "Lines that could not be written in time"));

/// In microseconds.
const BUCKETS: [u64; 12] =
    [500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 5_000_000, 30_000_000];

pub struct Counts(Box<[Shard]>);

#[derive(Default)]
#[repr(align(128))]
struct Shard {
    /// From 1xx to 5xx.
    classes: [AtomicU64; 5],
    buckets: [AtomicU64; BUCKETS.len() + 1],
    micros: AtomicU64,
    bytes: AtomicU64,
    retries: AtomicU64,
}

pub struct Page {
    pub tables: watch::Receiver<Arc<Table>>,
    pub unrouted: Arc<Counts>,
    pub serving: CancellationToken,
    pub draining: CancellationToken,
    pub token_file: Option<PathBuf>,
}

impl Counts {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Shard::default()).collect())
    }

    pub fn add(&self, worker: usize, outcome: &Outcome) {
        // With one writer, a counter needs no atomic addition.
        let add = |counter: &AtomicU64, amount: u64| counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        let (shard, micros) = (&self.0[worker], outcome.took.as_micros() as u64);
        add(&shard.classes[usize::from(outcome.status / 100).clamp(1, 5) - 1], 1);
        add(&shard.buckets[BUCKETS.partition_point(|bound| *bound < micros)], 1);
        add(&shard.micros, micros);
        add(&shard.bytes, outcome.bytes);
        add(&shard.retries, outcome.retries.into());
    }

    fn sum(&self, counter: impl Fn(&Shard) -> &AtomicU64) -> u64 {
        self.0.iter().map(|shard| counter(shard).load(Relaxed)).sum()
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
        let (table, mut out) = (self.tables.borrow().clone(), String::new());
        let routed = table.routes.iter().map(|route| (&*route.ingress, &route.counts));
        let all: BTreeMap<_, _> = routed.chain([("", &self.unrouted)]).collect();
        let family = |out: &mut String, name: &str, kind: &str, help: &str| {
            let name = format!("flotilla_ingress_{name}");
            writeln!(out, "# HELP {name} {help}.\n# TYPE {name} {kind}").map(|()| name)
        };

        let name = family(&mut out, "requests", "counter", "Requests that have ended")?;
        for ((ingress, counts), class) in all.iter().flat_map(|each| (0..5).map(move |class| (each, class))) {
            let count = counts.sum(|shard| &shard.classes[class]);
            writeln!(out, "{name}_total{{ingress=\"{ingress}\",code=\"{}xx\"}} {count}", class + 1)?;
        }
        let name = family(&mut out, "request_duration_seconds", "histogram", "From a request's head to its end")?;
        for (ingress, counts) in &all {
            let mut count = 0;
            for bucket in 0..=BUCKETS.len() {
                count += counts.sum(|shard| &shard.buckets[bucket]);
                let bound = BUCKETS.get(bucket).map_or("+Inf".into(), |micros| format!("{:?}", *micros as f64 / 1e6));
                writeln!(out, "{name}_bucket{{ingress=\"{ingress}\",le=\"{bound}\"}} {count}")?;
            }
            let seconds = counts.sum(|shard| &shard.micros) as f64 / 1e6;
            writeln!(
                out,
                "{name}_sum{{ingress=\"{ingress}\"}} {seconds}\n{name}_count{{ingress=\"{ingress}\"}} {count}"
            )?;
        }
        let name = family(&mut out, "response_bytes", "counter", "Bytes in the bodies of responses")?;
        for (ingress, counts) in &all {
            writeln!(out, "{name}_total{{ingress=\"{ingress}\"}} {}", counts.sum(|shard| &shard.bytes))?;
        }
        let name = family(&mut out, "retries", "counter", "Attempts after a request's first")?;
        for (ingress, counts) in &all {
            writeln!(out, "{name}_total{{ingress=\"{ingress}\"}} {}", counts.sum(|shard| &shard.retries))?;
        }
        let name = family(&mut out, "endpoints", "gauge", "Addresses that a back end has in a cluster")?;
        for ((ingress, target), backend) in &table.backends {
            for group in &backend.groups {
                let labels = format!("ingress=\"{ingress}\",backend=\"{target}\",cluster=\"{}\"", group.cluster);
                writeln!(out, "{name}{{{labels}}} {}", group.addresses.len())?;
            }
        }
        Ok(out)
    }
}
