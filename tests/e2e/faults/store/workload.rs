//! Clients that race for a few ConfigMaps, and watchers that follow them from replica to replica.
//!
//! Each round has objects of its own, and a client whose write has failed only reads until it gets an answer. Both
//! keep the unknown outcomes for one object few, which the search for an order needs.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::front::{Bug, Front};
use super::history::{Answer, Event, History, Listing, Operation, Request, Stream, Version};
use super::revision;
use crate::faults::choices;
use crate::harness::scene::namespace;
use crate::harness::{Api, Reply, eventually_within, unique};

const CLIENTS: u64 = 6;
const WATCHERS: u64 = 2;
const OBJECTS: u64 = 3;
const BACK_OFF: Duration = Duration::from_millis(50);
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Workload {
    fronts: Vec<Front>,
    collection: String,
    round: AtomicU64,
    numbers: AtomicU64,
    acknowledged: AtomicU64,
    /// The revision that the watchers must reach, once the clients are done.
    last: OnceLock<u64>,
    history: Mutex<History>,
}

impl Workload {
    /// Runs for as long as `script`, which must leave every replica serving. Then it reads each object once more.
    pub fn run(replicas: &[Api], bug: Option<Bug>, script: impl FnOnce(&Self)) -> History {
        let name = unique("race");
        replicas[0].create(&namespace(&name));
        let workload = Self {
            fronts: replicas.iter().map(|api| Front::new(api, bug)).collect(),
            collection: format!("/api/v1/namespaces/{name}/configmaps"),
            round: AtomicU64::new(0),
            numbers: AtomicU64::new(1),
            acknowledged: AtomicU64::new(0),
            last: OnceLock::new(),
            history: Mutex::default(),
        };
        let (this, over) = (&workload, &CancellationToken::new());
        let scripted = &over.child_token();
        thread::scope(|scope| {
            let _also_on_a_panic = over.clone().drop_guard();
            let watchers = Vec::from_iter((0..WATCHERS).map(|actor| scope.spawn(move || this.watch(actor, over))));
            let clients = Vec::from_iter((0..CLIENTS).map(|actor| scope.spawn(move || this.race(actor, scripted))));
            script(this);
            scripted.cancel();
            clients.into_iter().for_each(|client| client.join().unwrap());
            for (front, round) in this.fronts.iter().flat_map(|it| (0..=this.round.load(SeqCst)).map(move |n| (it, n)))
            {
                this.last_read(front, round);
            }
            this.last.set(eventually_within(PATIENCE, "a list", || this.list(&this.fronts[0], 0)).revision).unwrap();
            eventually_within(PATIENCE, "the watches catch up", || watchers.iter().all(|it| it.is_finished()));
        });
        workload.history.into_inner()
    }

    /// Moves on to new objects, and waits for so many writes to succeed.
    pub fn next_round(&self, writes: u64) {
        self.round.fetch_add(1, SeqCst);
        let target = self.acknowledged.load(SeqCst) + writes;
        eventually_within(PATIENCE, "writes succeed", || self.acknowledged.load(SeqCst) >= target);
    }

    fn last_read(&self, front: &Front, round: u64) {
        eventually_within(PATIENCE, "the last read", || self.list(front, round));
    }

    fn race(&self, actor: u64, stop: &CancellationToken) {
        let (mut random, front) = (choices(actor), &self.fronts[actor as usize % self.fronts.len()]);
        let (mut seen, mut has_failed) = (HashMap::<String, Version>::new(), false);
        while !stop.is_cancelled() {
            let (round, number) = (self.round.load(SeqCst), self.numbers.fetch_add(1, SeqCst));
            let name = format!("r{round}-{}", random.random_range(0..OBJECTS));
            let request = match (random.random_range(0..10), seen.get(&name).copied()) {
                _ if has_failed => Some(Request::Get),
                (0, _) => None,
                (1 | 2, _) => Some(Request::Get),
                (3, version) => Some(Request::Delete(version.filter(|_| random.random()))),
                (4 | 5, _) => Some(Request::Patch(number)),
                (6..=8, Some(version)) => Some(Request::Update(number, version)),
                _ => Some(Request::Create(number)),
            };
            let Some(request) = request else {
                has_failed = self.list(front, round).is_none();
                continue;
            };
            let operation = self.send(front, name, request);
            has_failed = operation.answer.is_none();
            seen.extend(operation.version().map(|version| (operation.name.clone(), version)));
            if operation.is_write() && operation.version().is_some() {
                self.acknowledged.fetch_add(1, SeqCst);
            }
            if operation.is_write() || !has_failed {
                self.history.lock().operations.push(operation);
            }
            if has_failed {
                sleep(BACK_OFF);
            }
        }
    }

    fn send(&self, front: &Front, name: String, request: Request) -> Operation {
        let path = format!("{}/{name}", self.collection);
        let text = |version: Option<Version>| version.map(|version| version.revision.to_string());
        let whole = |number: u64, over| {
            let metadata = json!({"name": name, "resourceVersion": text(over)});
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"base": number.to_string()}})
        };
        let began = Instant::now();
        let reply = match request {
            Request::Get => front.send("GET", &path, Value::Null),
            Request::Create(number) => front.send("POST", &self.collection, whole(number, None)),
            Request::Update(number, over) => front.send("PUT", &path, whole(number, Some(over))),
            Request::Patch(number) => front.send("PATCH", &path, json!({"data": {"patch": number.to_string()}})),
            Request::Delete(over) => {
                front.send("DELETE", &path, json!({"preconditions": {"resourceVersion": text(over)}}))
            }
        };
        let ended = Instant::now();
        let answer = match (reply.code, request) {
            (200, Request::Delete(_)) => Some(Answer::Deleted),
            (200 | 201, _) => Some(Answer::Object(Version::of(&reply.body).content)),
            (404, _) => Some(Answer::Missing),
            (409, _) => Some(Answer::Conflict),
            _ => unanswered(&reply),
        };
        Operation { name, request, began, ended, answer, revision: revision(&reply.body) }
    }

    /// A list also counts as a get of each object of `round`.
    fn list(&self, front: &Front, round: u64) -> Option<Listing> {
        let began = Instant::now();
        let reply = front.send("GET", &self.collection, Value::Null);
        let ended = Instant::now();
        let Some(items) = reply.body["items"].as_array() else { return unanswered(&reply) };
        let items = items.iter().map(|item| (name_of(item), Version::of(item))).collect();
        let listing = Listing { began, ended, revision: revision(&reply.body), items };
        let mut history = self.history.lock();
        for name in (0..OBJECTS).map(|object| format!("r{round}-{object}")) {
            let found = listing.items.get(&name);
            let (answer, revision) = found.map_or((Answer::Missing, 0), |it| (Answer::Object(it.content), it.revision));
            history.operations.push(Operation {
                name,
                request: Request::Get,
                began,
                ended,
                answer: Some(answer),
                revision,
            });
        }
        history.listings.push(listing.clone());
        Some(listing)
    }

    /// As an informer does. Each watch ends after a second, so that there is much resuming.
    fn watch(&self, actor: u64, stop: &CancellationToken) {
        let (mut random, mut at) = (choices(CLIENTS + actor), 0);
        let goes_on = |at| !stop.is_cancelled() && self.last.get().is_none_or(|last| at < *last);
        while goes_on(at) {
            let Some(start) = self.list(self.fronts.choose(&mut random).unwrap(), self.round.load(SeqCst)) else {
                sleep(BACK_OFF);
                continue;
            };
            at = start.revision;
            let mut stream = Stream { start, events: Vec::new(), resumptions: 0 };
            'resuming: while goes_on(at) {
                let path =
                    format!("{}?resourceVersion={at}&allowWatchBookmarks=true&timeoutSeconds=1", self.collection);
                let Some(events) = self.fronts.choose(&mut random).unwrap().watch(&path) else {
                    sleep(BACK_OFF);
                    continue;
                };
                for event in events {
                    let (kind, object) = (event["type"].as_str().unwrap(), &event["object"]);
                    if kind == "ERROR" {
                        assert_eq!(object["code"], 410, "{event}");
                        break 'resuming;
                    }
                    at = revision(object);
                    stream.events.push(match kind {
                        "BOOKMARK" => Event::Bookmark(at),
                        _ => Event::Change { kind: kind.into(), name: name_of(object), version: Version::of(object) },
                    });
                }
                stream.resumptions += usize::from(goes_on(at));
            }
            self.history.lock().streams.push(stream);
        }
    }
}

/// A fault may cause a broken connection or a 503, and nothing else.
fn unanswered<T>(reply: &Reply) -> Option<T> {
    assert!(matches!(reply.code, 0 | 503), "the reply was {}: {}", reply.code, reply.text);
    None
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}
