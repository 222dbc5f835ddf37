//! `flotilla proxy`: a TCP load balancer.
//!
//! Worker threads each run an event loop over their own sockets, and share only counters and each pool's choice of
//! server. This task supervises them: it runs the checks, follows the hub, serves metrics and answers signals. A
//! reload takes effect whole or not at all, and touches no open connection.

mod check;
mod config;
pub mod header;
mod health;
pub mod hello;
mod hub;
mod metrics;
pub(crate) mod pipe;
mod plan;
mod pool;
mod relay;
mod session;
mod sightings;
pub(crate) mod sockets;
mod worker;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mio::net::TcpListener;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use self::check::Checks;
use self::config::Config;
use self::hub::{Answers, Hub};
use self::metrics::Metrics;
use self::plan::Plan;
use self::sightings::Sightings;
use self::worker::{Command, Workers};
use crate::report::Reporter;

/// Serves until SIGTERM or SIGINT, and reads `path` again on SIGHUP.
pub async fn run(path: &Path) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let mut config = load(path).await?;
    let (workers, mut running) = Workers::start(config.threads())?;
    let mut proxy = Proxy {
        workers,
        plan: Arc::default(),
        checks: Checks::default(),
        metrics: Metrics::default(),
        hub: Hub::default(),
        answers: Answers::new(),
        sightings: Sightings::default(),
        reporter: None,
    };
    proxy.apply(&config).await?;
    notify(&[NotifyState::Ready]);
    loop {
        tokio::select! {
            _ = hangup.recv() => proxy.reload(path, &mut config).await,
            () = proxy.hub.changed() => proxy.follow_hub(&config),
            () = stop() => break,
            Some(ended) = running.join_next() => return ended?.context("a worker thread failed"),
        }
    }

    notify(&[NotifyState::Stopping]);
    tracing::info!("no longer listening; open connections have {:?} to finish", config.drain_timeout.0);
    proxy.workers.tell_each(|| Command::Drain);
    tokio::select! {
        _ = tokio::time::timeout(config.drain_timeout.0, running.join_all()) => {}
        () = stop() => {}
    }
    if let Some(reporter) = proxy.reporter {
        reporter.resign().await;
    }
    Ok(())
}

/// Fails if `run` would refuse the file at `path`.
pub async fn verify(path: &Path) -> Result<()> {
    hub::client(&load(path).await?).map(drop)
}

/// Off this task, because looking up a host name blocks.
async fn load(path: &Path) -> Result<Config> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || Config::load(&path)).await?
}

struct Proxy {
    workers: Workers,
    plan: Arc<Plan>,
    checks: Checks,
    metrics: Metrics,
    hub: Hub,
    /// Those that `plan` was made from.
    answers: Answers,
    sightings: Sightings,
    reporter: Option<Reporter>,
}

impl Proxy {
    async fn reload(&mut self, path: &Path, config: &mut Config) {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        let outcome = match load(path).await {
            Ok(new) => self.apply(&new).await.map(|()| *config = new),
            Err(error) => Err(error),
        };
        self.metrics.count_reload(outcome.is_ok());
        let status = match outcome {
            Ok(()) => {
                tracing::info!("reloaded {}", path.display());
                String::new()
            }
            Err(error) => {
                let status = format!("keeping the old config: {error:#}").replace('\n', " ");
                tracing::error!("{status}");
                status
            }
        };
        notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }

    async fn apply(&mut self, config: &Config) -> Result<()> {
        let threads = self.workers.count();
        ensure!(
            self.plan.listeners.is_empty() || config.threads.as_ref().is_none_or(|_| config.threads() == threads),
            "{}: the proxy runs {threads} threads, and only a restart can change that",
            config.place(config.threads.as_ref().map_or(1, |threads| threads.referenced.line()))
        );
        let client = hub::client(config)?;
        let hub = self.hub.prepare(client.clone(), config).await;
        let answers = if self.hub.is_synced() { &self.hub } else { &hub }.answers(config);
        let plan = Plan::new(config, &answers, &self.plan);
        let mut sockets = Vec::new();
        for listen in config.listeners.iter().map(|listener| &listener.listen) {
            let is_new = self.plan.listeners.iter().all(|old| old.address != listen.value.0);
            let bound = if is_new { sockets::listen(listen.value.0, threads) } else { Ok(Vec::new()) };
            sockets.push(bound.with_context(|| config.cannot_listen(listen))?);
        }
        self.metrics.serve(config)?;

        // Nothing can fail from here on.
        self.checks = Checks::default();
        let capacity = self.serve(plan, answers, sockets);
        for listener in &self.plan.listeners {
            let room = listener.max_connections.min(capacity);
            tracing::info!("{} listens on {}, for up to {room} connections", listener.name, listener.address);
        }
        self.hub.hand_over(hub, config);
        let sightings = self.sightings.clone();
        self.reporter = client.map(|client| Reporter::start(client, "proxy", move || sightings.read()));
        Ok(())
    }

    fn follow_hub(&mut self, config: &Config) {
        let answers = self.hub.answers(config);
        if answers != self.answers {
            self.serve(self.plan.updated(config, &answers), answers, Vec::new());
        }
    }

    /// `sockets` has each thread's, for the listeners that are new. Returns how many connections there is room for.
    fn serve(&mut self, plan: Plan, answers: Answers, mut sockets: Vec<Vec<TcpListener>>) -> usize {
        let capacity = sockets::capacity(&plan, self.workers.count());
        sockets.resize_with(plan.listeners.len(), Vec::new);
        self.workers.tell_each(|| Command::Serve {
            listeners: plan.listeners.iter().cloned().zip(sockets.iter_mut().map(Vec::pop)).collect(),
            capacity,
        });
        self.checks.follow(&plan, &self.workers);
        self.sightings.follow(&plan, &answers);
        hub::log_changes(&self.answers, &answers);
        (self.plan, self.answers) = (Arc::new(plan), answers);
        self.metrics.report_on(self.plan.clone());
        capacity
    }
}

fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
