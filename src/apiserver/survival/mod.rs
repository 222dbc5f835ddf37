//! The series that say whether the fleet would survive the loss of any one cluster.
//!
//! A scrape reports the last rehearsal and never waits for one. It starts the next, on a thread of its own, only if the
//! last has rested and an object that it read has changed. So nothing runs while nobody scrapes.

mod survey;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use flotilla_metrics::register;
use flotilla_plan::world::ReadVitals;
use flotilla_store::Cache;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use self::survey::{Inputs, Losses, Version};

const LEAST_REST: Duration = Duration::from_secs(10);
/// A rehearsal rests this many times as long as it took, so rehearsing takes at most 2% of one core.
const REST_FACTOR: u32 = 50;

static SURVIVES: LazyLock<Gauge> =
    LazyLock::new(|| register("flotilla_survives_cluster_loss", "1 if nothing would be lost with any one cluster"));
static LOSSES: LazyLock<Family<[(&str, String); 2], Gauge>> =
    LazyLock::new(|| register("flotilla_cluster_loss_objects", "What would be lost with this cluster"));
static VALID_AT: LazyLock<Gauge> = LazyLock::new(|| {
    register("flotilla_cluster_loss_timestamp_seconds", "When the fleet last was as the rehearsal saw it")
});
static DURATION: LazyLock<Gauge<f64, AtomicU64>> =
    LazyLock::new(|| register("flotilla_cluster_loss_rehearsal_seconds", "How long the last rehearsal took"));

pub struct Survival {
    config: flotilla_plan::Config,
    vitals: ReadVitals,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Option<std::thread::JoinHandle<()>>,
    last: Option<Rehearsed>,
}

struct Rehearsed {
    version: Version,
    losses: Losses,
    valid_at: Timestamp,
    took: Duration,
    ended: Instant,
}

impl Survival {
    /// `config` is that of the hub's own move planner.
    pub fn new(config: flotilla_plan::Config, vitals: ReadVitals) -> Self {
        Self { config, vitals, state: Mutex::default() }
    }

    pub(crate) fn refresh(self: &Arc<Self>, cache: &Cache) {
        let mut state = self.state.lock();
        self.start_if_due(&mut state, cache, Instant::now());
        // Until the first has ended there are no series, which is more honest than either answer.
        let Some(last) = &state.last else { return };
        SURVIVES.set(last.losses.is_empty().into());
        VALID_AT.set(last.valid_at.as_second());
        DURATION.set(last.took.as_secs_f64());
        LOSSES.clear();
        for ((cluster, outcome), count) in &last.losses {
            LOSSES
                .get_or_create(&[("member_cluster", cluster.clone()), ("outcome", format!("{outcome:?}"))])
                .set(*count);
        }
    }

    fn start_if_due(self: &Arc<Self>, state: &mut State, cache: &Cache, now: Instant) {
        let is_resting = |last: &Rehearsed| now < last.ended + LEAST_REST.max(last.took * REST_FACTOR);
        let is_running = state.running.as_ref().is_some_and(|thread| !thread.is_finished());
        if is_running || state.last.as_ref().is_some_and(is_resting) {
            return;
        }
        let (valid_at, inputs) = (Timestamp::now(), Inputs::of(cache));
        let version = inputs.version();
        if let Some(last) = state.last.as_mut().filter(|last| last.version == version) {
            last.valid_at = valid_at;
            return;
        }
        let this = self.clone();
        let rehearse = move || {
            let began = Instant::now();
            let losses = inputs.losses(this.config.clone(), this.vitals.clone(), valid_at);
            let rehearsed = Rehearsed { version, losses, valid_at, took: began.elapsed(), ended: Instant::now() };
            this.state.lock().last = Some(rehearsed);
        };
        // Not on the runtime's blocking threads, for which a hub that is stopping would wait.
        let spawned = std::thread::Builder::new().name("rehearsal".into()).spawn(rehearse);
        state.running =
            spawned.inspect_err(|error| tracing::warn!("cannot rehearse the loss of a cluster: {error}")).ok();
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::key::ObjectKey;
    use flotilla_api::well_known::{CLUSTERS, CONFIG_MAPS};
    use flotilla_store::Store;
    use flotilla_store::registry::Registry;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn it_rehearses_again_only_after_a_rest_and_a_change_that_it_reads() {
        let registry = Registry::open(Store::temporary()).await.unwrap();
        let survival = Arc::new(Survival::new(Default::default(), Arc::new(|_, _| Default::default())));
        let rehearses = |later: Duration| {
            let mut state = survival.state.lock();
            survival.start_if_due(&mut state, registry.cache(), Instant::now() + later);
            let thread = state.running.take();
            drop(state);
            thread.map(|thread| thread.join().unwrap()).is_some()
        };
        let add = async |key: ObjectKey| registry.insert(&key, json!({})).await.unwrap();
        let (at_once, rested) = (Duration::ZERO, Duration::from_secs(3600));
        assert!(rehearses(at_once));
        add(CONFIG_MAPS.key("default", "unrelated")).await;
        assert!(!rehearses(rested));
        let first = add(CLUSTERS.key("", "east")).await;
        add(CLUSTERS.key("", "west")).await;
        assert!(!rehearses(at_once) && rehearses(rested) && !rehearses(rested));
        registry.remove(&first).await.unwrap();
        assert!(rehearses(rested));
    }
}
