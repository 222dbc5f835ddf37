//! Lets a long computation learn that it should stop, because its time is up or nobody waits for it any more.
//!
//! Whoever starts it under an [`Effort`] throws the result away in that case, so it may return anything.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

thread_local! {
    static CURRENT: RefCell<Effort> = RefCell::default();
}

/// Clones are cancelled together.
#[derive(Clone, Default)]
pub struct Effort {
    pub deadline: Option<Instant>,
    is_cancelled: Arc<AtomicBool>,
}

/// Whether the computation on this thread should stop.
pub fn is_over() -> bool {
    CURRENT.with_borrow(Effort::is_over)
}

impl Effort {
    pub(crate) fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub fn is_over(&self) -> bool {
        self.is_cancelled.load(Relaxed) || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Runs `work` on this thread.
    pub fn govern<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Outer(Effort);
        impl Drop for Outer {
            fn drop(&mut self) {
                CURRENT.set(self.0.clone());
            }
        }
        let _outer = Outer(CURRENT.replace(self.clone()));
        work()
    }
}
