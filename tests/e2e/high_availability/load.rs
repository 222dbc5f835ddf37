//! Steady writes and one resuming watch, which are checked against each other and against the final list.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Api, JSON, eventually, unique};

pub const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const WRITERS: usize = 2;
const PACE: Duration = Duration::from_millis(20);
const LAST: &str = "last";

pub struct Load {
    fronts: Vec<Api>,
    record: Arc<Record>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Record {
    start: u64,
    is_over: AtomicBool,
    acknowledged: Mutex<BTreeSet<Version>>,
    failures: Mutex<Vec<String>>,
    seen: Mutex<Vec<Version>>,
}

/// A resource version and a name.
type Version = (u64, String);

impl Load {
    /// Each client goes on to the next of `fronts` when one fails.
    pub fn start(fronts: Vec<Api>) -> Self {
        let list = fronts[0].get(CONFIG_MAPS).unwrap();
        let record = Arc::new(Record { start: revision(&list), ..Record::default() });
        let spawn = |work: fn(&[Api], &Record)| {
            let (fronts, record) = (fronts.clone(), record.clone());
            thread::spawn(move || work(&fronts, &record))
        };
        let threads = (0..WRITERS).map(|_| spawn(write)).chain([spawn(watch)]).collect();
        Self { fronts, record, threads }
    }

    #[track_caller]
    pub fn advances(&self) {
        let counts = || (self.record.acknowledged.lock().len(), self.record.seen.lock().len());
        let (written, seen) = counts();
        eventually("writes succeed, and are seen", || counts().0 > written + 20 && counts().1 > seen + 20);
    }

    /// Returns the requests that failed.
    pub fn finish(mut self) -> Vec<String> {
        self.record.is_over.store(true, SeqCst);
        self.threads.drain(..WRITERS).for_each(|writer| writer.join().unwrap());
        self.fronts[0].create(&config_map("default", LAST));
        eventually("the watch sees the last write", || self.threads[0].is_finished());
        self.threads.remove(0).join().unwrap();

        let list = self.fronts[0].get(CONFIG_MAPS).unwrap();
        let stored = list["items"].as_array().unwrap().iter().map(version);
        let stored = BTreeSet::from_iter(stored.filter(|(revision, _)| *revision > self.record.start));
        let Record { acknowledged, seen, failures, .. } = &*self.record;
        let lost = Vec::from_iter(acknowledged.lock().difference(&stored).cloned());
        assert_eq!(lost, [], "acknowledged writes were lost");
        assert_eq!(*seen.lock(), Vec::from_iter(stored), "the watch must see each write once, in order");
        failures.lock().clone()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.record.is_over.store(true, SeqCst);
    }
}

fn write(fronts: &[Api], record: &Record) {
    let mut front = 0;
    while !record.is_over.load(SeqCst) {
        let reply = fronts[front].send("POST", CONFIG_MAPS, JSON, config_map("default", &unique("w")).to_string());
        if reply.code == 201 {
            record.acknowledged.lock().insert(version(&reply.body));
        } else {
            record.failures.lock().push(format!("{} {}", reply.code, reply.text));
            front = (front + 1) % fronts.len();
        }
        thread::sleep(PACE);
    }
}

fn watch(fronts: &[Api], record: &Record) {
    let mut after = record.start;
    for front in fronts.iter().cycle().take(1000) {
        let events = front.try_watch(&format!("{CONFIG_MAPS}?resourceVersion={after}"));
        for event in events.map_err(|error| record.failures.lock().push(error.to_string())).into_iter().flatten() {
            assert_eq!(event["type"], "ADDED", "{event}");
            let (revision, name) = version(&event["object"]);
            record.seen.lock().push((revision, name.clone()));
            if name == LAST {
                return;
            }
            after = revision;
        }
        thread::sleep(PACE);
    }
}

fn version(object: &Value) -> Version {
    (revision(object), object["metadata"]["name"].as_str().unwrap().into())
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

pub fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}})
}
