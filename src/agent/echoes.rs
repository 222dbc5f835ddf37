//! Keeps the watch from waking a Work in the middle of its turn, since that mostly tells of the turn's own write.

use std::collections::HashMap;
use std::sync::Arc;

use flotilla_queue::Queue;
use parking_lot::Mutex;

pub struct Echoes {
    queue: Queue<Arc<str>>,
    /// The Works in their turns, with whether the watch has called for each.
    hushed: Mutex<HashMap<Arc<str>, bool>>,
}

/// If it is dropped, a call that has come meanwhile is passed on.
pub struct Hush<'a>(&'a Echoes, &'a Arc<str>);

impl Echoes {
    pub fn new(queue: Queue<Arc<str>>) -> Self {
        Self { queue, hushed: Mutex::default() }
    }

    pub fn wake(&self, work: Arc<str>) {
        match self.hushed.lock().get_mut(&work) {
            Some(is_called) => *is_called = true,
            None => self.queue.add(work),
        }
    }

    pub fn hush<'a>(&'a self, work: &'a Arc<str>) -> Hush<'a> {
        self.hushed.lock().insert(work.clone(), false);
        Hush(self, work)
    }
}

impl Hush<'_> {
    /// Passes a call on only if `has_news`, which is asked once later calls get through.
    pub fn end(self, has_news: impl FnOnce() -> bool) {
        let is_called = self.take_call();
        if has_news() && is_called {
            self.0.queue.add(self.1.clone());
        }
    }

    fn take_call(&self) -> bool {
        self.0.hushed.lock().remove(self.1) == Some(true)
    }
}

impl Drop for Hush<'_> {
    fn drop(&mut self) {
        if self.take_call() {
            self.0.queue.add(self.1.clone());
        }
    }
}
