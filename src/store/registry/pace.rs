//! Lines up a stream of writes that nobody waits for, so that they share commits. A trickle is not held up.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// In a stream, writes leave together this often.
const BEAT: Duration = Duration::from_millis(20);
/// A stream is more than `BURST` writes that come faster than one each `TRICKLE`.
const TRICKLE: Duration = Duration::from_millis(10);
const BURST: u32 = 32;

pub struct Pace(Mutex<State>);

struct State {
    /// When the writes so far would all have left, had they trickled.
    drained: Instant,
    beat: Instant,
}

impl Pace {
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Mutex::new(State { drained: now, beat: now }))
    }

    pub fn is_streaming(&self) -> bool {
        self.0.lock().drained > Instant::now() + TRICKLE * (BURST / 2)
    }

    pub async fn wait(&self) {
        let beat = self.0.lock().admit(Instant::now());
        if let Some(beat) = beat {
            tokio::time::sleep_until(beat).await;
        }
    }
}

impl State {
    fn admit(&mut self, now: Instant) -> Option<Instant> {
        let drained = self.drained.max(now) + TRICKLE;
        if drained <= now + TRICKLE * BURST {
            self.drained = drained;
            return self.beat.gt(&now).then_some(self.beat);
        }
        if self.beat <= now {
            self.beat = now + BEAT;
        }
        Some(self.beat)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// When each of 1,000 writes comes, and when it leaves.
    fn writes(gap: Duration) -> Vec<(Instant, Instant)> {
        let mut state = Pace::new().0.into_inner();
        let start = state.beat;
        Vec::from_iter((0..1000).map(|n| start + gap * n).map(|now| (now, state.admit(now).unwrap_or(now))))
    }

    #[test]
    fn a_trickle_never_waits() {
        assert!(writes(TRICKLE).iter().all(|(came, left)| came == left));
    }

    #[test]
    fn a_stream_leaves_in_groups_and_waits_one_beat_at_most() {
        let all = writes(Duration::from_millis(1));
        assert!(all[..BURST as usize].iter().all(|(came, left)| came == left));
        assert!(all.iter().all(|(came, left)| *left - *came <= BEAT));
        assert!(BTreeSet::from_iter(all[100..].iter().map(|(_, left)| left)).len() <= 100);
    }
}
