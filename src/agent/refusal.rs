//! Why a member does not have a manifest, and when to try again: soon at first, and sooner once the member has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use flotilla_queue::Queue;
use parking_lot::Mutex;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// What is in the way may be an object that is not ours, and so not watched.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// A change in the member cuts a pause to this part, so a busy member is still not asked all the time.
const HASTE: u32 = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub why: String,
    pub due: Instant,
    /// When it is due if the member has changed.
    pub soonest: Instant,
    pause: Duration,
}

/// The Works that wait for their member to change.
pub struct Hopefuls {
    soonest: Mutex<HashMap<Arc<str>, Instant>>,
    queue: Queue<Arc<str>>,
}

impl Refusal {
    /// `earlier` is that of the same manifest.
    pub fn by_member(why: String, earlier: Option<&Self>, now: Instant) -> Self {
        let pause = earlier.map_or(FIRST_PAUSE, |earlier| (earlier.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        Self { why, due: now + pause, soonest: now + pause / HASTE, pause }
    }

    /// One that no other copy's change can end.
    pub fn lasting(why: impl Into<String>, pause: Duration) -> Self {
        let due = Instant::now() + pause;
        Self { why: why.into(), due, soonest: due, pause: Duration::ZERO }
    }
}

impl Hopefuls {
    pub fn new(queue: Queue<Arc<str>>) -> Self {
        Self { soonest: Mutex::default(), queue }
    }

    /// Wakes `work` when its refusal is due.
    pub fn add(&self, work: &Arc<str>, refusal: &Refusal) {
        if let Some(pause) = refusal.due.checked_duration_since(Instant::now()) {
            self.queue.add_after(work.clone(), pause);
        }
        if refusal.soonest < refusal.due {
            self.soonest.lock().insert(work.clone(), refusal.soonest);
        }
    }

    /// Brings a refusal forward if the member has changed since it was added.
    pub fn hasten(&self, work: &str, refusal: &mut Refusal) {
        if self.soonest.lock().remove(work).is_none() {
            refusal.due = refusal.soonest;
        }
    }

    pub fn notice_change(&self) {
        for (work, soonest) in std::mem::take(&mut *self.soonest.lock()) {
            self.queue.add_after(work, soonest.saturating_duration_since(Instant::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_and_a_change_in_the_member_cuts_one_short() {
        let now = Instant::now();
        let next = |earlier: &Refusal| Some(Refusal::by_member(String::new(), Some(earlier), now));
        let all =
            Vec::from_iter(std::iter::successors(Some(Refusal::by_member(String::new(), None, now)), next).take(9));
        let pauses = Vec::from_iter(all.iter().map(|one| (one.due - now).as_millis()));
        assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000, 16_000, 20_000, 20_000]);

        let (hopefuls, work) = (Hopefuls::new(Queue::new("test")), "web".into());
        for (has_changed, millis) in [(false, 20_000), (true, 2500)] {
            let mut refusal = all[8].clone();
            hopefuls.add(&work, &refusal);
            if has_changed {
                hopefuls.notice_change();
            }
            hopefuls.hasten(&work, &mut refusal);
            assert_eq!((refusal.due - now).as_millis(), millis);
        }
    }
}
