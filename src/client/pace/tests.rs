//! Callers that never rest, against a simulated member, on a paused clock. Each seed draws another member.

use std::time::Duration;

use flotilla_api::json::Json;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::rate::{FLOOR, LIFTED_AFTER};
use super::*;

const SEEDS: u64 = 24;
const SECOND: Duration = Duration::from_secs(1);

struct Call {
    caller: usize,
    sent: Instant,
    answered: Instant,
    /// Its `Retry-After`, if it was refused.
    refusal: Option<u32>,
}

struct Load {
    callers: usize,
    latency: Duration,
}

impl Load {
    fn draw(random: &mut StdRng) -> Self {
        Self { callers: random.random_range(8..=64), latency: Duration::from_millis(random.random_range(20..=40)) }
    }

    /// Requests a second, when nothing holds them.
    fn rate(&self) -> f64 {
        self.callers as f64 / self.latency.as_secs_f64()
    }

    async fn run(&self, pace: &Pace, time: Duration, member: impl FnMut() -> Option<u32>) -> Vec<Call> {
        let (calls, member) = (Mutex::new(Vec::new()), Mutex::new(member));
        let call = async |caller| loop {
            let sent = pace.admit().await;
            let refusal = member.lock()();
            sleep(self.latency).await;
            if let Some(seconds) = refusal {
                let mut error = ApiError::new(429, "TooManyRequests", "");
                error.details.set(&["retryAfterSeconds"], seconds);
                pace.failed(sent, &error);
            }
            calls.lock().push(Call { caller, sent, answered: Instant::now(), refusal });
        };
        timeout(time, join_all((0..self.callers).map(call))).await.ok();
        calls.into_inner()
    }
}

/// Takes `capacity` requests a second, and a second's worth at once.
fn bucket(capacity: f64, retry_after: u32) -> impl FnMut() -> Option<u32> {
    let (mut tokens, mut last) = (capacity, Instant::now());
    move || {
        (tokens, last) = (capacity.min(tokens + capacity * last.elapsed().as_secs_f64()), Instant::now());
        let is_refused = tokens < 1.0;
        tokens -= f64::from(u8::from(!is_refused));
        is_refused.then_some(retry_after)
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_refuses_nothing_as_too_many_is_never_waited_for() {
    let (pace, began) = (Pace::new("calm"), Instant::now());
    for code in [404, 409, 500, 503, 504].into_iter().cycle().take(100_000) {
        pace.failed(pace.admit().await, &ApiError::new(code, "", ""));
    }
    assert_eq!((began.elapsed(), pace.limit()), (Duration::ZERO, None));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_within_any_retry_after() {
    for seed in 0..SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let (load, share) = (Load::draw(&mut random), random.random_range(0.01..0.9));
        let member = || random.random_bool(share).then(|| random.random_range(0..=5));
        let calls = load.run(&Pace::new("fickle"), 60 * SECOND, member).await;
        assert!(calls.iter().any(|call| call.refusal > Some(0)), "seed {seed}");
        for (answered, seconds) in calls.iter().filter_map(|call| Some((call.answered, call.refusal?))) {
            let is_early = |call: &Call| answered < call.sent && call.sent < answered + seconds * SECOND;
            assert!(!calls.iter().any(is_early), "seed {seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_settles_near_what_the_member_takes_and_every_caller_gets_its_share() {
    for seed in 0..SEEDS {
        let mut random = StdRng::seed_from_u64(seed);
        let (load, capacity) = (Load::draw(&mut random), random.random_range(10.0..150.0));
        let member = bucket(capacity, random.random_range(0..=1));
        let began = Instant::now();
        let mut calls = load.run(&Pace::new("narrow"), 90 * SECOND, member).await;
        calls.retain(|call| call.sent > began + 30 * SECOND);
        let taken = calls.iter().filter(|call| call.refusal.is_none()).count() as f64;
        assert!(taken > 0.8 * capacity * 60.0, "seed {seed}: {taken} of {capacity} a second");
        assert!(taken > 0.9 * calls.len() as f64, "seed {seed}: {taken} of {} calls", calls.len());
        let turns = (0..load.callers).map(|caller| calls.iter().filter(|call| call.caller == caller).count());
        assert!(turns.clone().max().unwrap() <= turns.min().unwrap() + 2, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_refuses_everything_gets_a_trickle_and_then_full_speed_again() {
    for seed in 0..SEEDS {
        let (load, pace) = (Load::draw(&mut StdRng::seed_from_u64(seed)), Pace::new("stormy"));
        load.run(&pace, 20 * SECOND, || Some(0)).await;
        let trickle = load.run(&pace, 20 * SECOND, || Some(0)).await.len() as f64 / 20.0;
        assert!((FLOOR / 2.0..FLOOR * 2.0).contains(&trickle), "seed {seed}: {trickle} a second");
        assert!(metrics::render().contains("flotilla_member_rate_limit{cluster=\"stormy\"}"));

        load.run(&pace, LIFTED_AFTER, || None).await;
        assert_eq!(pace.limit(), None, "seed {seed}");
        assert!(load.run(&pace, SECOND, || None).await.len() as f64 > 0.9 * load.rate(), "seed {seed}");
        assert!(!metrics::render().contains("flotilla_member_rate_limit{cluster=\"stormy\"}"));
    }
}

#[test]
fn refusals_of_calls_that_were_in_flight_together_cut_once() {
    let now = Instant::now();
    let mut rate = Rate::new(now);
    (0..100).for_each(|_| rate.admit(now).unwrap());
    (0..100).for_each(|_| rate.refused(now, now, SECOND));
    assert_eq!((rate.limit(now).map(f64::round), rate.admit(now)), (Some(70.0), Err(now + SECOND)));
}
