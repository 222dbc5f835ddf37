//! Keeps a thread that is nearly always busy awake through its short gaps.
//!
//! To wake a thread costs whoever sends the next packet an interrupt, and invites Linux to put other work on its core.
//! A thread that has time to spare sleeps as usual.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::runtime::Builder;

/// So much work pays for one part of waiting, awake or asleep.
const WORK_PER_WAIT: i64 = 4;
/// The most that can be saved or owed.
const LIMIT_NANOS: i64 = 300_000;
/// Between looks at the sockets.
const PAUSE: Duration = Duration::from_micros(10);

thread_local!(static ACCOUNT: Cell<Account> = Cell::new(Account { nanos: 0, since: Instant::now() }));

#[derive(Clone, Copy)]
struct Account {
    /// How long the thread may still wait awake.
    nanos: i64,
    since: Instant,
}

/// For the runtime of one thread, which must have a core to itself.
pub fn keep(runtime: &mut Builder) {
    runtime.on_thread_unpark(|| ACCOUNT.set(ACCOUNT.get().waited_until(Instant::now()))).on_thread_park(|| {
        let account = ACCOUNT.get().worked_until(Instant::now());
        ACCOUNT.set(account);
        if account.nanos > 0 {
            while account.since.elapsed() < PAUSE {
                std::hint::spin_loop();
            }
            // With a task to run, the runtime looks at the sockets and does not sleep.
            tokio::spawn(async {});
        }
    });
}

impl Account {
    fn worked_until(self, now: Instant) -> Self {
        self.with(now, |nanos| nanos / WORK_PER_WAIT)
    }

    fn waited_until(self, now: Instant) -> Self {
        self.with(now, |nanos| -nanos)
    }

    fn with(self, now: Instant, worth: fn(i64) -> i64) -> Self {
        let nanos = worth((now - self.since).as_nanos().try_into().unwrap_or(i64::MAX));
        Self { nanos: self.nanos.saturating_add(nanos).clamp(-LIMIT_NANOS, LIMIT_NANOS), since: now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The microseconds that it waits awake in the last of many gaps.
    fn awake(work: u64, gap: u64) -> u128 {
        let (mut account, mut spent) = (Account { nanos: 0, since: Instant::now() }, Duration::ZERO);
        for _ in 0..1000 {
            account = account.worked_until(account.since + Duration::from_micros(work));
            let (start, end) = (account.since, account.since + Duration::from_micros(gap));
            while account.nanos > 0 && account.since < end {
                account = account.waited_until(account.since + PAUSE);
            }
            spent = account.since - start;
            account = account.waited_until(end);
        }
        spent.as_micros()
    }

    #[test]
    fn only_a_busy_thread_waits_awake_and_not_for_long() {
        for (work, gap, expected) in [(20, 1000, 0), (300, 100, 0), (400, 50, 50), (1_000_000, 1_000_000, 300)] {
            assert_eq!(awake(work, gap), expected, "{work} {gap}");
        }
    }
}
