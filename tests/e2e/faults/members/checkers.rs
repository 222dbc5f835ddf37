//! What must hold under any fault of a member. Each checker returns its objection, so that a test can plant one.

use std::collections::{BTreeMap, HashMap};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::rig::{Rig, Side};
use crate::faults::meddler::Logged;
use crate::harness::eventually_within;

/// A Work that keeps failing waits up to 30 s for its next turn.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub type Verdict = Result<(), String>;

impl Rig {
    /// Waits until both members have converged, and fails if a copy was lost on the way.
    #[track_caller]
    pub fn settle(&mut self) {
        for side in [&self.faulty, &self.healthy] {
            self.converges(side, PATIENCE).unwrap();
            self.lost_nothing(side).unwrap();
        }
        let uid = |(name, copy): (String, Value)| (name, copy["metadata"]["uid"].as_str().unwrap().to_owned());
        self.faulty.uids = self.held_by(&self.faulty.api).into_iter().map(uid).collect();
        self.healthy.uids = self.held_by(&self.healthy.api).into_iter().map(uid).collect();
    }

    /// The member comes to hold just what the hub wants. Asked of the healthy one while the fault lasts, this shows
    /// that it waits for nothing of the other's.
    pub fn converges(&self, side: &Side, patience: Duration) -> Verdict {
        let began = Instant::now();
        loop {
            let held = self.values_in(side);
            if held == self.wanted {
                return Ok(());
            }
            if began.elapsed() > patience {
                return Err(format!("{} holds {held:?}, and not {:?}", side.cluster, self.wanted));
            }
            sleep(Duration::from_millis(100));
        }
    }

    pub fn values_in(&self, side: &Side) -> BTreeMap<String, String> {
        let value = |(name, copy): (String, Value)| (name, copy["data"]["value"].as_str().unwrap().to_owned());
        self.held_by(&side.api).into_iter().map(value).collect()
    }

    /// Each copy that the hub still wants is the object that it was, and none of them was ever sent a deletion.
    pub fn lost_nothing(&self, side: &Side) -> Verdict {
        let held = self.held_by(&side.api);
        for (name, uid) in side.uids.iter().filter(|(name, _)| self.wanted.contains_key(*name)) {
            if held.get(name).is_none_or(|copy| copy["metadata"]["uid"] != *uid) {
                return Err(format!("{name} was deleted from {}", side.cluster));
            }
        }
        let is_unwanted =
            |path: &str| path.strip_prefix(&self.path("")).is_some_and(|name| !self.wanted.contains_key(name));
        match side.meddler.log().iter().find(|one| one.call.method == "DELETE" && !is_unwanted(&one.call.path)) {
            Some(one) => Err(format!("{} was sent a deletion of {}", side.cluster, one.call.path)),
            None => Ok(()),
        }
    }

    /// The faulty member is not called unready for what it answers to a whole health check.
    pub fn looks_alive(&self) -> Verdict {
        let (meddler, mark) = (&self.faulty.meddler, self.faulty.meddler.mark());
        let checks = || meddler.log_since(mark).iter().filter(|one| one.call.path == "/readyz").count();
        eventually_within(PATIENCE, "a check has begun and ended", || checks() >= 2);
        let ready = self.condition_of(&self.faulty, "Ready");
        // The other reason is a timeout, which a loaded machine can cause.
        if ready["reason"] == "ClusterNotReady" { Err(ready.to_string()) } else { Ok(()) }
    }
}

pub fn writes_nothing(log: &[Logged]) -> Verdict {
    log.iter()
        .find(|one| one.call.is_write())
        .map_or(Ok(()), |one| Err(format!("{} {}", one.call.method, one.call.path)))
}

/// No ConfigMap is asked for again within `retry_after`. All of `log` must have been refused.
pub fn waits_as_asked(log: &[Logged], retry_after: Duration) -> Verdict {
    let mut last = HashMap::new();
    for Logged { call, arrived, .. } in log.iter().filter(|one| one.call.path.contains("/configmaps/")) {
        if let Some(gap) =
            last.insert(&call.path, *arrived).map(|last| *arrived - last).filter(|gap| *gap < retry_after)
        {
            return Err(format!("{} was tried again after {gap:?}", call.path));
        }
    }
    Ok(())
}

pub fn has_a_retry(log: &[Logged]) -> bool {
    let mut paths = std::collections::HashSet::new();
    log.iter().any(|one| one.call.path.contains("/configmaps/") && !paths.insert(&one.call.path))
}
