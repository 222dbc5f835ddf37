//! Keeps a thread that is mostly busy awake through its short gaps.
//!
//! To wake a thread costs whoever sends the next packet an interrupt, and invites Linux to put other work on its core.
//! A thread that has time to spare sleeps as usual.
//!
//! A client or an endpoint on this machine is often woken on the core that wrote to it, and the two then swap at every
//! message. So a thread that has lost its core pauses for as long as it lost. Messages gather, and go on in batches.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Builder;

use crate::ingress::meters::Flights;

/// So much work pays for one part of waiting: awake, asleep or off the core.
const WORK_PER_WAIT: i64 = 2;
/// The most that can be saved or owed.
const LIMIT_NANOS: i64 = 1_000_000;
/// The least time between looks at the sockets.
const INTERVAL: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_micros(80);
/// With few requests in flight there is nothing to gather, and a pause only holds them up.
const PAUSE_PER_REQUEST: Duration = Duration::from_micros(4);

thread_local!(static ACCOUNT: Cell<Account> = Cell::new(Account { nanos: 0, since: Moment::now() }));

#[derive(Clone, Copy)]
struct Account {
    /// How long the thread may still wait awake.
    nanos: i64,
    since: Moment,
}

#[derive(Clone, Copy)]
struct Moment {
    wall: Instant,
    /// What this thread has used.
    cpu: Duration,
}

/// From one look at the sockets until there is nothing left to do.
struct Turn {
    work: Duration,
    /// While another thread had the core.
    lost: Duration,
}

/// For the runtime of one thread, which must have a core to itself.
pub fn keep(runtime: &mut Builder, flights: Arc<Flights>) {
    runtime.on_thread_unpark(|| ACCOUNT.set(ACCOUNT.get().waited_until(Moment::now()))).on_thread_park(move || {
        let (account, turn) = ACCOUNT.get().worked_until(Moment::now());
        ACCOUNT.set(account);
        if account.nanos > 0 {
            let end = account.since.wall + turn.pause(flights.count());
            while Instant::now() < end {
                std::hint::spin_loop();
            }
            // With a task to run, the runtime looks at the sockets and does not sleep.
            tokio::spawn(async {});
        }
    });
}

impl Turn {
    fn pause(self, in_flight: usize) -> Duration {
        let longest = PAUSE_PER_REQUEST.saturating_mul(in_flight.try_into().unwrap_or(u32::MAX)).min(LONGEST_PAUSE);
        self.lost.min(longest).max(INTERVAL.saturating_sub(self.work))
    }
}

impl Moment {
    fn now() -> Self {
        Self { wall: Instant::now(), cpu: clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default() }
    }
}

impl Account {
    fn worked_until(self, now: Moment) -> (Self, Turn) {
        let work = now.cpu.saturating_sub(self.since.cpu);
        let lost = (now.wall - self.since.wall).saturating_sub(work);
        (self.with(nanos(work) / WORK_PER_WAIT - nanos(lost), now), Turn { work, lost })
    }

    fn waited_until(self, now: Moment) -> Self {
        self.with(-nanos(now.wall - self.since.wall), now)
    }

    fn with(self, nanos: i64, now: Moment) -> Self {
        Self { nanos: self.nanos.saturating_add(nanos).clamp(-LIMIT_NANOS, LIMIT_NANOS), since: now }
    }
}

fn nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(moment: Moment, wall: u64, cpu: u64) -> Moment {
        Moment { wall: moment.wall + Duration::from_micros(wall), cpu: moment.cpu + Duration::from_micros(cpu) }
    }

    /// The microseconds that it waits awake in the last of many gaps.
    fn awake(work: u64, lost: u64, gap: u64) -> u128 {
        let (mut account, mut spent) = (Account { nanos: 0, since: Moment::now() }, Duration::ZERO);
        for _ in 0..1000 {
            (account, _) = account.worked_until(after(account.since, work + lost, work));
            let (start, end) = (account.since.wall, after(account.since, gap, 0));
            while account.nanos > 0 && account.since.wall < end.wall {
                account = account.waited_until(after(account.since, 10, 10));
            }
            spent = account.since.wall - start;
            account = account.waited_until(end);
        }
        spent.as_micros()
    }

    #[test]
    fn only_a_busy_thread_waits_awake_and_not_for_long() {
        for (work, lost, gap, expected) in [
            (20, 0, 1000, 0),
            (150, 0, 100, 0),
            (300, 0, 100, 100),
            (300, 100, 100, 0),
            (1_000_000, 0, 1_000_000, 1000),
        ] {
            assert_eq!(awake(work, lost, gap), expected, "{work} {lost} {gap}");
        }
    }

    #[test]
    fn a_pause_is_long_only_after_a_loss_of_the_core_and_with_many_requests_in_flight() {
        for (work, lost, in_flight, expected) in
            [(1, 0, 64, 9), (200, 0, 64, 0), (200, 50, 64, 50), (200, 5000, 64, 80), (200, 50, 2, 8)]
        {
            let turn = Turn { work: Duration::from_micros(work), lost: Duration::from_micros(lost) };
            assert_eq!(turn.pause(in_flight).as_micros(), expected, "{work} {lost} {in_flight}");
        }
    }
}
