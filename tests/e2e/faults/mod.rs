//! The fault suite: seeded faults, and checkers that are each shown to fail on a planted bug.
//!
//! The quick part runs by default. `scripts/faults` runs the same tests long, with a fresh seed.

mod controllers;
mod formats;
mod leadership;
mod load;
mod meddler;
mod members;
mod store;

use std::env;
use std::fmt::Display;
use std::io::{Write, stderr};

use rand::SeedableRng;
use rand::rngs::StdRng;

/// The size of something in this run.
fn sized<T>(quick: T, long: T) -> T {
    match env::var("FLOTILLA_FAULTS").as_deref() {
        Err(_) | Ok("quick") => quick,
        Ok("long") => long,
        Ok(other) => panic!("FLOTILLA_FAULTS must be quick or long, not {other}"),
    }
}

fn seed() -> u64 {
    env::var("FLOTILLA_SEED").map_or(1, |seed| seed.parse().expect("FLOTILLA_SEED must be a number"))
}

/// The choices of one actor in a test. The seed fixes them, though not how threads interleave.
fn choices(actor: u64) -> StdRng {
    StdRng::seed_from_u64(seed() ^ actor.rotate_left(32))
}

/// Prints a test's figures, past the capture of its output.
fn report(test: &str, figures: impl Display) {
    stderr().write_all(format!("faults: {test}: {figures} (seed {})\n", seed()).as_bytes()).unwrap();
}
