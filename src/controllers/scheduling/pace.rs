//! Limits the rate of evictions. Each binding is given a time of its own, so those that wait do not all wake together.

use std::collections::HashMap;
use std::time::Duration;

use flotilla_api::key::ObjectKey;
use tokio::time::Instant;

/// After a quiet time, this long's worth of evictions go at once.
const BURST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pace {
    /// When all that have been given a time would be through, without the burst.
    through: Option<Instant>,
    times: HashMap<ObjectKey, Instant>,
}

impl Pace {
    /// How long a binding must wait to be evicted, if it must. `rate` is for each second.
    pub fn wait(&mut self, binding: &ObjectKey, rate: f64) -> Option<Duration> {
        let now = Instant::now();
        let time = *self.times.entry(binding.clone()).or_insert_with(|| {
            let start = self.through.map_or(now, |through| through.max(now));
            self.through = Some(start + Duration::from_secs_f64(rate.recip()));
            start
        });
        let wait = time.saturating_duration_since(now + BURST);
        if wait.is_zero() {
            self.forget(binding);
        }
        Some(wait).filter(|wait| !wait.is_zero())
    }

    pub fn forget(&mut self, binding: &ObjectKey) {
        self.times.remove(binding);
    }
}

#[cfg(test)]
mod tests {
    use flotilla_api::well_known::BINDINGS;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_a_burst_each_gets_a_time_and_keeps_it() {
        let mut pace = Pace::default();
        let mut ask = |name: &str| pace.wait(&BINDINGS.key("shop", name), 1.0).map(|wait| wait.as_secs());
        assert_eq!(["a", "b", "c", "d", "e", "d"].map(&mut ask), [None, None, None, Some(1), Some(2), Some(1)]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(["e", "d", "f"].map(&mut ask), [Some(1), None, Some(2)]);
    }
}
