//! Caps the requests in flight. One over the cap is refused at once, so that waiting requests cannot pile up.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::action::Action;
use crate::api::error::ApiError;
use crate::api::json::Json;

pub(super) struct InFlight {
    reads: Semaphore,
    writes: Semaphore,
}

impl InFlight {
    /// Zero means no limit.
    pub(super) fn new(reads: u32, writes: u32) -> Self {
        let slots = |limit| Semaphore::new(if limit == 0 { Semaphore::MAX_PERMITS } else { limit as usize });
        Self { reads: slots(reads), writes: slots(writes) }
    }

    /// A slot, to hold while the request is worked on. A watch takes none: it would never give it back.
    pub(super) fn admit(&self, action: &Action) -> Result<Option<SemaphorePermit<'_>>, ApiError> {
        if action.verb == "watch" {
            return Ok(None);
        }
        let slots = if action.is_read() { &self.reads } else { &self.writes };
        slots.try_acquire().map(Some).map_err(|_| {
            let mut error = ApiError::new(429, "TooManyRequests", "Too many requests, please try again later.");
            error.details.set(&["retryAfterSeconds"], 1);
            error
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apiserver::action::ResourceTarget;

    #[test]
    fn reads_and_writes_have_their_own_slots_and_watches_need_none() {
        let limits = InFlight::new(1, 1);
        let admit = |verb| limits.admit(&Action::on(verb, ResourceTarget::new("", "pods"))).map_err(|error| error.code);
        let read = admit("list").unwrap();
        let _write = admit("create").unwrap();
        assert_eq!(["get", "delete", "watch"].map(|verb| admit(verb).err()), [Some(429), Some(429), None]);
        drop(read);
        assert_eq!(["get", "delete"].map(|verb| admit(verb).err()), [None, Some(429)]);
    }
}
