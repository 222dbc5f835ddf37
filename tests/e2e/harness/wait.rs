//! Waiting for a state, and for a state to last. A check gives a `bool`, an `Option` or a `Result`.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(25);

pub trait Check {
    type Value;

    fn verdict(self) -> Result<Self::Value, String>;
}

/// The first success of `check`, which must come within 30 seconds.
#[track_caller]
pub fn eventually<C: Check>(what: &str, check: impl FnMut() -> C) -> C::Value {
    eventually_within(Duration::from_secs(30), what, check)
}

#[track_caller]
pub fn eventually_within<C: Check>(limit: Duration, what: &str, mut check: impl FnMut() -> C) -> C::Value {
    let start = Instant::now();
    loop {
        match check().verdict() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < limit, "not within {limit:?}: {what} (last: {last})"),
        }
        sleep(PAUSE);
    }
}

/// Fails unless `check` succeeds throughout the next second. Where a hub is what might act, use
/// [`Hub::holds`](super::Hub::holds).
#[track_caller]
pub fn lasts<C: Check>(what: &str, mut check: impl FnMut() -> C) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(1) {
        if let Err(found) = check().verdict() {
            panic!("stopped holding after {:?}: {what} ({found})", start.elapsed());
        }
        sleep(PAUSE);
    }
}

impl Check for bool {
    type Value = ();

    fn verdict(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

impl<T> Check for Option<T> {
    type Value = T;

    fn verdict(self) -> Result<T, String> {
        self.ok_or_else(|| "none".into())
    }
}

impl<T, E: Debug> Check for Result<T, E> {
    type Value = T;

    fn verdict(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}
