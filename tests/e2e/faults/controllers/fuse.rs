//! Counts the hub's writes, to its store and to members alike, and ends its life right after a chosen one.

use flotilla_store::Change;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Fuse {
    state: Mutex<State>,
    blown: Notify,
}

#[derive(Default)]
struct State {
    writes: usize,
    member_writes: usize,
    last: Option<usize>,
    /// From the crash until the restart: what reached the store all the same, and must be taken back.
    late: Option<Vec<Change>>,
}

impl Fuse {
    /// Counts from zero again.
    pub fn set(&self, last: Option<usize>) {
        *self.state.lock() = State { last, ..State::default() };
    }

    pub fn writes(&self) -> usize {
        self.state.lock().writes
    }

    pub fn member_writes(&self) -> usize {
        self.state.lock().member_writes
    }

    pub fn is_blown(&self) -> bool {
        self.state.lock().late.is_some()
    }

    pub async fn blows(&self) {
        while !self.is_blown() {
            self.blown.notified().await;
        }
    }

    /// `change` is `None` for a write to a member.
    pub fn count(&self, change: Option<&Change>) {
        let mut state = self.state.lock();
        if let Some(late) = &mut state.late {
            return late.extend(change.cloned());
        }
        state.writes += 1;
        state.member_writes += usize::from(change.is_none());
        if state.last == Some(state.writes) {
            state.late = Some(Vec::new());
            self.blown.notify_one();
        }
    }

    /// Returns the writes that came after the crash.
    pub fn mend(&self) -> Vec<Change> {
        self.state.lock().late.take().unwrap_or_default()
    }
}
