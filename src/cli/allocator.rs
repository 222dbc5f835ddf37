//! Has the allocator give freed memory back to the system. By itself it does so only while it is busy.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub const INTERVAL: Duration = Duration::from_millis(500);

thread_local! {
    static LAST: Cell<Instant> = Cell::new(Instant::now());
}

/// For a thread that is about to wait.
pub fn give_back(interval: Duration) {
    if LAST.get().elapsed() > interval {
        mimalloc::collect(true);
        LAST.set(Instant::now());
    }
}
