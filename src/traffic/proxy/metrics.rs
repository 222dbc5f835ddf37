//! The `/metrics` page. It reads the counters that connections keep anyway, so only a scrape pays for it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use http::StatusCode;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::config::Config;
use super::health::State;
use super::plan::{Cut, Plan};
use super::pool::Member;
use crate::monitor;

#[derive(Default)]
pub struct Metrics {
    page: Arc<Mutex<Page>>,
    server: Option<(SocketAddr, JoinSet<()>)>,
}

#[derive(Clone, Debug, Default)]
struct Page {
    plan: Arc<Plan>,
    reloads: u64,
    last_reload_failed: bool,
}

impl Metrics {
    /// If it fails, nothing has changed.
    pub fn serve(&mut self, config: &Config) -> Result<()> {
        match &config.metrics {
            None => self.server = None,
            Some(listen) if self.server.as_ref().is_some_and(|(address, _)| *address == listen.value.0) => {}
            Some(listen) => {
                let socket =
                    std::net::TcpListener::bind(listen.value.0).with_context(|| config.cannot_listen(listen))?;
                socket.set_nonblocking(true)?;
                let mut task = JoinSet::new();
                task.spawn(answer(TcpListener::from_std(socket)?, self.page.clone()));
                self.server = Some((listen.value.0, task));
            }
        }
        Ok(())
    }

    pub fn report_on(&self, plan: Arc<Plan>) {
        self.page.lock().plan = plan;
    }

    pub fn count_reload(&self, succeeded: bool) {
        let mut page = self.page.lock();
        (page.reloads, page.last_reload_failed) = (page.reloads + 1, !succeeded);
    }
}

async fn answer(socket: TcpListener, page: Arc<Mutex<Page>>) {
    monitor::serve(socket, move |request| {
        if request.uri().path() != "/metrics" {
            return (StatusCode::NOT_FOUND, String::new());
        }
        let (mut registry, mut body) = (Registry::with_prefix("flotilla_proxy"), String::new());
        registry.register_collector(Box::new(page.lock().clone()));
        text::encode(&mut body, &registry).expect("a string takes any text");
        (StatusCode::OK, body)
    })
    .await;
}

type Labels = Vec<(&'static str, String)>;

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = |name: &str, kind: MetricType, help: &str, rows: Vec<(Labels, u64)>| {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            rows.iter().try_for_each(|(labels, value)| {
                let mut row = family.encode_family(labels)?;
                match kind {
                    Counter => row.encode_counter::<NoLabelSet, _, u64>(value, None),
                    _ => row.encode_gauge(value),
                }
            })
        };
        family("reloads", Counter, "Reloads, refused ones too.", vec![(vec![], self.reloads)])?;
        let failed = vec![(vec![], self.last_reload_failed.into())];
        family("last_reload_failed", Gauge, "1 if the last reload was refused.", failed)?;

        let (mut open, mut accepted, mut cut) = (Vec::new(), Vec::new(), Vec::new());
        for listener in &self.plan.listeners {
            let (label, counters) = (("listener", listener.name.to_string()), &listener.counters);
            open.push((vec![label.clone()], counters.open.load(Relaxed) as u64));
            accepted.push((vec![label.clone()], counters.accepted.load(Relaxed)));
            cut.extend(Cut::ALL.map(|(why, reason)| {
                (vec![label.clone(), ("reason", reason.into())], counters.cut[why as usize].load(Relaxed))
            }));
        }
        family("listener_open_connections", Gauge, "Connections from clients.", open)?;
        family("listener_connections", Counter, "Connections accepted.", accepted)?;
        family("listener_cut_connections", Counter, "Connections that the proxy closed.", cut)?;

        for (name, kind, help, value) in SERVER_METRICS {
            let rows = self.plan.pools.iter().flat_map(|pool| {
                pool.members.iter().map(|member| {
                    let (pool, server) = (pool.config.name.value.to_string(), member.server.address.to_string());
                    (vec![("pool", pool), ("server", server)], value(member))
                })
            });
            family(name, kind, help, rows.collect())?;
        }
        Ok(())
    }
}

type Reading = fn(&Member) -> u64;

const SERVER_METRICS: [(&str, MetricType, &str, Reading); 8] = [
    ("server_up", Gauge, "1 unless dead, suspended or shutting down.", |m| {
        (m.server.health.state(Instant::now()) == State::Up).into()
    }),
    ("server_weight", Gauge, "The configured weight.", |m| m.weight.into()),
    ("server_open_connections", Gauge, "Connections, made or being made.", |m| m.server.open.load(Relaxed) as u64),
    ("server_connections", Counter, "Connects that succeeded.", |m| m.server.connected.load(Relaxed)),
    ("server_connect_failures", Counter, "Connects that failed.", |m| m.server.connect_failures.load(Relaxed)),
    ("server_check_failures", Counter, "Active checks that failed.", |m| m.server.check_failures.load(Relaxed)),
    ("server_sent_bytes", Counter, "Bytes from clients.", |m| m.server.sent.load(Relaxed)),
    ("server_received_bytes", Counter, "Bytes for clients.", |m| m.server.received.load(Relaxed)),
];
