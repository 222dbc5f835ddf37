//! Holds the calls to one member to the rate that it can take, first come first served.
//!
//! Lists and watches are not counted. One kind can be refused for good, as when its conversion webhook is down, and
//! that must not stop the others; each [`Follow`](crate::Follow) waits by itself.

mod rate;

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use flotilla_api::error::ApiError;
use flotilla_metrics as metrics;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::{Instant, sleep_until};

use self::rate::Rate;
use super::failure::{is_throttled, retry_after};

type Label = [(&'static str, String); 1];

static LIMITS: LazyLock<Family<Label, Gauge<f64, AtomicU64>>> = LazyLock::new(|| {
    metrics::register(
        "flotilla_member_rate_limit",
        "Requests a second that a member is held to, while there is a limit",
    )
});
static REFUSALS: LazyLock<Family<Label, Counter>> =
    LazyLock::new(|| metrics::register("flotilla_member_throttled", "Requests that a member refused as too many"));

pub struct Pace {
    label: Label,
    rate: Mutex<Rate>,
    /// Held by the call that is next. tokio's lock is fair.
    line: tokio::sync::Mutex<()>,
}

impl Pace {
    pub fn new(cluster: &str) -> Self {
        let rate = Mutex::new(Rate::new(Instant::now()));
        Self { label: [("cluster", cluster.into())], rate, line: tokio::sync::Mutex::default() }
    }

    /// Requests a second, if there is a limit. It brings the metric up to date.
    pub fn limit(&self) -> Option<f64> {
        let limit = self.rate.lock().limit(Instant::now());
        match limit {
            Some(limit) => _ = LIMITS.get_or_create(&self.label).set(limit),
            None => _ = LIMITS.remove(&self.label),
        }
        limit
    }

    /// Waits for a call's turn, and returns when that came. Cancel-safe.
    pub(crate) async fn admit(&self) -> Instant {
        let _first = self.line.lock().await;
        loop {
            let now = Instant::now();
            let verdict = self.rate.lock().admit(now);
            match verdict {
                Ok(()) => return now,
                Err(later) => sleep_until(later).await,
            }
        }
    }

    pub(crate) fn failed(&self, admitted: Instant, error: &ApiError) {
        if is_throttled(error) {
            self.rate.lock().refused(admitted, Instant::now(), retry_after(error));
            REFUSALS.get_or_create(&self.label).inc();
            self.limit();
        }
    }
}

impl Drop for Pace {
    fn drop(&mut self) {
        LIMITS.remove(&self.label);
        REFUSALS.remove(&self.label);
    }
}

#[cfg(test)]
mod tests;
