//! What stands between the workload and a replica. It passes everything on, unless a bug has been planted in it.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde_json::Value;

use crate::harness::{Api, JSON, MERGE, Reply};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    StripsPreconditions,
    /// Acknowledges a write that was only a dry run.
    LosesWrites,
    /// Sends an old patch once more, as a careless retry would.
    RepeatsWrites,
    /// Carries out a write, and calls it a conflict.
    DeniesWrites,
    /// Answers with an earlier reply.
    StaleReads,
    DropsEvents,
    RepeatsEvents,
    SwapsEvents,
}

pub struct Front {
    api: Api,
    bug: Option<Bug>,
    chances: AtomicU64,
    /// By path, the first reply, or the first patch.
    kept: Mutex<HashMap<String, Value>>,
}

impl Front {
    pub fn new(api: &Api, bug: Option<Bug>) -> Self {
        Self { api: api.clone(), bug, chances: AtomicU64::new(0), kept: Mutex::default() }
    }

    /// The bug takes one chance in five.
    fn strikes(&self, bug: Bug) -> bool {
        self.bug == Some(bug) && self.chances.fetch_add(1, Relaxed) % 5 == 4
    }

    pub fn send(&self, method: &str, path: &str, mut body: Value) -> Reply {
        let send = |path: &str, body: &Value| {
            let text = if body.is_null() { String::new() } else { body.to_string() };
            self.api.send(method, path, if method == "PATCH" { MERGE } else { JSON }, text)
        };
        let first = |value: &Value| self.kept.lock().entry(path.into()).or_insert_with(|| value.clone()).clone();
        match method {
            "PUT" if self.strikes(Bug::StripsPreconditions) => body["metadata"]["resourceVersion"] = Value::Null,
            "PATCH" if self.strikes(Bug::LosesWrites) => return send(&format!("{path}?dryRun=All"), &body),
            "PATCH" if self.strikes(Bug::DeniesWrites) => return Reply { code: 409, ..send(path, &body) },
            _ => {}
        }
        let reply = send(path, &body);
        match method {
            "PATCH" if self.strikes(Bug::RepeatsWrites) => drop(send(path, &first(&body))),
            "GET" if reply.code == 200 && self.strikes(Bug::StaleReads) => {
                return Reply { body: first(&reply.body), ..reply };
            }
            _ => {}
        }
        reply
    }

    pub fn watch(&self, path: &str) -> Option<impl Iterator<Item = Value> + use<'_>> {
        let mut held = None;
        Some(self.api.try_watch(path).ok()?.flat_map(move |event| {
            let strikes = |bug| event["type"] == "MODIFIED" && self.strikes(bug);
            if strikes(Bug::DropsEvents) {
                Vec::new()
            } else if strikes(Bug::RepeatsEvents) {
                vec![event.clone(), event]
            } else if strikes(Bug::SwapsEvents) {
                Vec::from_iter(held.replace(event))
            } else {
                Vec::from_iter([event].into_iter().chain(held.take()))
            }
        }))
    }
}
