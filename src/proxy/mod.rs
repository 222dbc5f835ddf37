//! `flotilla proxy`: a TCP load balancer.
//!
//! Worker threads each run an event loop over their own sockets, and share only counters and each pool's choice of
//! server. This task supervises them: it runs the checks, serves metrics and answers signals. A reload takes effect
//! whole or not at all, and touches no open connection.

mod check;
mod config;
mod header;
mod health;
mod hello;
mod metrics;
mod pipe;
mod plan;
mod pool;
mod relay;
mod session;
pub(crate) mod sockets;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

pub use self::config::Config;
use self::metrics::Metrics;
use self::plan::Plan;
use self::worker::{Command, Workers};

/// Serves until SIGTERM or SIGINT, and reads `path` again on SIGHUP.
pub async fn run(path: &Path) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };

    let config = load(path).await?;
    let (workers, mut running) = Workers::start(config.threads())?;
    let mut proxy = Proxy {
        workers,
        plan: Arc::default(),
        checks: JoinSet::new(),
        metrics: Metrics::default(),
        drain_timeout: Duration::ZERO,
    };
    proxy.apply(&config)?;
    notify(&[NotifyState::Ready]);
    loop {
        tokio::select! {
            _ = hangup.recv() => proxy.reload(path).await,
            () = stop() => break,
            Some(ended) = running.join_next() => return ended?.context("a worker thread failed"),
        }
    }

    notify(&[NotifyState::Stopping]);
    tracing::info!("no longer listening; open connections have {:?} to finish", proxy.drain_timeout);
    proxy.workers.tell_each(|| Command::Drain);
    tokio::select! {
        _ = tokio::time::timeout(proxy.drain_timeout, running.join_all()) => {}
        () = stop() => {}
    }
    Ok(())
}

/// Off this task, because looking up a host name blocks.
async fn load(path: &Path) -> Result<Config> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || Config::load(&path)).await?
}

struct Proxy {
    workers: Workers,
    plan: Arc<Plan>,
    checks: JoinSet<()>,
    metrics: Metrics,
    drain_timeout: Duration,
}

impl Proxy {
    async fn reload(&mut self, path: &Path) {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        let outcome = load(path).await.and_then(|config| self.apply(&config));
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

    fn apply(&mut self, config: &Config) -> Result<()> {
        let threads = self.workers.count();
        ensure!(
            self.plan.listeners.is_empty() || config.threads.as_ref().is_none_or(|_| config.threads() == threads),
            "{}: the proxy runs {threads} threads, and only a restart can change that",
            config.place(config.threads.as_ref().map_or(1, |threads| threads.referenced.line()))
        );
        let plan = Arc::new(Plan::new(config, &self.plan));
        let mut sockets = Vec::new();
        for listen in config.listeners.iter().map(|listener| &listener.listen) {
            let is_new = self.plan.listeners.iter().all(|old| old.address != listen.value.0);
            let bound = if is_new { sockets::listen(listen.value.0, threads) } else { Ok(Vec::new()) };
            sockets.push(bound.with_context(|| config.cannot_listen(listen))?);
        }
        self.metrics.serve(config, plan.clone())?;

        // Nothing can fail from here on.
        self.checks = JoinSet::new();
        for pool in &plan.pools {
            for server in pool.members.iter().map(|member| &member.server) {
                if pool.config.check.is_some() {
                    self.checks.spawn(check::run(pool.clone(), server.clone(), self.workers.clone()));
                } else {
                    server.health.forget();
                }
            }
        }
        let capacity = sockets::capacity(&plan, threads);
        self.workers.tell_each(|| Command::Serve {
            listeners: plan.listeners.iter().cloned().zip(sockets.iter_mut().map(Vec::pop)).collect(),
            capacity,
        });
        for listener in &plan.listeners {
            let room = listener.max_connections.min(capacity);
            tracing::info!("{} listens on {}, for up to {room} connections", listener.name, listener.address);
        }
        (self.plan, self.drain_timeout) = (plan, config.drain_timeout.0);
        Ok(())
    }
}

fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
