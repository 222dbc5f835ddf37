//! The process's Prometheus metrics. Each part declares its own as statics, which register on first use.
//!
//! A label's value never comes from a client unchecked, so the number of series is bounded.

mod process;

use std::sync::LazyLock;

use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

/// One label, with a value from a fixed set.
pub type Label = [(&'static str, &'static str); 1];

/// A counter's name gets `_total` added.
pub fn register<M: Metric + Clone + Default>(name: &str, help: &str) -> M {
    add(name, help, M::default())
}

/// Histograms of seconds, with buckets from 100 µs to 26 s.
pub fn durations<L>(name: &str, help: &str) -> Family<L, Histogram>
where
    L: Clone + Eq + std::hash::Hash,
    Family<L, Histogram>: Metric,
{
    add(name, help, Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 4.0, 10))))
}

fn add<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

pub fn render() -> String {
    process::refresh();
    let mut text = String::new();
    // Writing to a string cannot fail.
    prometheus_client::encoding::text::encode(&mut text, &REGISTRY.lock()).ok();
    text
}

/// Counts one in a gauge for as long as it lives.
pub struct Counted(Gauge);

impl Counted {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}
