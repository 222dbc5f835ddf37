//! What both back ends promise, checked through the store's own interface.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flotilla_api::key::{ObjectKey, Revision};
use flotilla_api::well_known::{CONFIG_MAPS, SECRETS};
use flotilla_store::{Change, EtcdOptions, MAX_VALUE_BYTES, Options, Store, StoreError, Write};
use futures::future::join_all;
use serde_json::json;

use crate::harness::{Backend, Etcd, block_on, on_both_stores, scratch, unique};

on_both_stores!(
    a_write_needs_the_revision_that_it_expects,
    racing_increments_lose_nothing_and_are_watched_in_order,
    a_reopened_store_has_everything_and_no_history,
    the_largest_value_fits_even_when_encrypted,
    a_value_that_cannot_be_read_back_is_not_stored,
    a_former_leader_cannot_write,
);

pub fn options(backend: Backend) -> Options {
    let etcd = || EtcdOptions { servers: vec![Etcd::shared_url()], prefix: unique("/store"), ..EtcdOptions::default() };
    Options { data_dir: scratch("store"), etcd: (backend == Backend::Etcd).then(etcd), encryption_config: None }
}

/// Runs a scenario, which must not hang.
pub fn scenario(steps: impl Future<Output = ()>) {
    block_on(async { tokio::time::timeout(Duration::from_secs(90), steps).await }).expect("the scenario hangs");
}

pub fn key(name: &str) -> ObjectKey {
    CONFIG_MAPS.key("shop", name)
}

pub fn put(name: &str, expected: Option<Revision>, count: u64) -> Write {
    let value = json!({"metadata": {"name": name}, "count": count});
    Write { key: key(name), expected, value: Some(value.to_string().into()) }
}

pub fn delete(name: &str, expected: Revision) -> Write {
    Write { key: key(name), expected: Some(expected), value: None }
}

pub fn count(store: &Store, name: &str) -> Option<u64> {
    store.cache().get(&key(name))?.value()["count"].as_u64()
}

/// Reads, adds one and writes, until it wins.
pub async fn increment(store: &Store, name: &str) -> Change {
    loop {
        let seen = store.cache().get(&key(name));
        let count = seen.as_ref().map_or(0, |seen| seen.value()["count"].as_u64().unwrap());
        let expected = seen.map(|seen| seen.revision);
        match store.commit(put(name, expected, count + 1)).await {
            Err(StoreError::Conflict) => {
                let winner = store.cache().get(&key(name)).map(|winner| winner.revision);
                assert!(winner > expected, "a conflict came before the cache showed its cause");
            }
            outcome => return outcome.unwrap(),
        }
    }
}

fn a_write_needs_the_revision_that_it_expects(backend: Backend) {
    let options = options(backend);
    scenario(async {
        let store = Store::open(&options).await.unwrap();
        let created = store.commit(put("a", None, 1)).await.unwrap();
        assert!(created.old.is_none() && created.revision > Revision(0));
        let updated = store.commit(put("a", Some(created.revision), 2)).await.unwrap();
        assert_eq!(updated.old.unwrap().revision, created.revision);
        assert_eq!(updated.new.unwrap().value()["metadata"]["resourceVersion"], updated.revision.to_string());
        for write in [
            put("a", None, 3),
            put("a", Some(created.revision), 3),
            put("a", Some(Revision(u64::MAX)), 3),
            put("a", Some(Revision(0)), 3),
            put("absent", Some(Revision(0)), 3),
            put("absent", Some(updated.revision), 3),
            delete("a", created.revision),
        ] {
            assert_eq!(store.commit(write).await.unwrap_err(), StoreError::Conflict);
        }
        assert_eq!((count(&store, "a"), store.cache().revision()), (Some(2), updated.revision));
        let deleted = store.commit(delete("a", updated.revision)).await.unwrap();
        assert!(deleted.new.is_none() && deleted.revision > updated.revision);
        assert_eq!((deleted.old.unwrap().revision, count(&store, "a")), (updated.revision, None));
    });
}

fn racing_increments_lose_nothing_and_are_watched_in_order(backend: Backend) {
    let options = options(backend);
    scenario(async {
        let store = Store::open(&options).await.unwrap();
        let mut watch = store.cache().watch(&CONFIG_MAPS, store.cache().revision()).unwrap();
        let observed = Arc::new(AtomicU64::new(0));
        let latest = observed.clone();
        let _observer = store.cache().observe(move |change| latest.store(change.revision.0, SeqCst));
        let racers = ["a", "b"].repeat(4).into_iter().map(|name| {
            let (store, observed) = (store.clone(), observed.clone());
            tokio::spawn(async move {
                let mut revisions = Vec::new();
                for _ in 0..25 {
                    let revision = increment(&store, name).await.revision;
                    assert!(observed.load(SeqCst) >= revision.0, "a commit returned before its observers ran");
                    revisions.push(revision);
                }
                revisions
            })
        });
        let mut committed: Vec<_> = join_all(racers).await.into_iter().flat_map(Result::unwrap).collect();
        committed.sort();
        assert_eq!((count(&store, "a"), count(&store, "b")), (Some(100), Some(100)));
        let mut watched = Vec::new();
        while watched.len() < committed.len() {
            watched.extend(watch.next().await.unwrap().iter().map(|change| change.revision));
        }
        assert_eq!(watched, committed);
        assert!(watched.is_sorted_by(|a, b| a < b), "two changes share a revision");
    });
}

fn a_reopened_store_has_everything_and_no_history(backend: Backend) {
    // More than one of etcd's pages.
    const OBJECTS: u64 = 1100;
    let options = options(backend);
    scenario(async {
        let store = Store::open(&options).await.unwrap();
        let writes = (0..OBJECTS).map(|number| store.commit(put(&format!("n{number}"), None, number)));
        let first = join_all(writes).await.into_iter().map(Result::unwrap).collect::<Vec<_>>()[0].revision;
        let last = store.commit(delete("n0", first)).await.unwrap().revision;
        let content = |store: &Store| {
            store.cache().snapshot(&CONFIG_MAPS).range(None, None).map(|map| map.json().clone()).collect::<Vec<_>>()
        };
        let before = content(&store);
        store.close().await;
        assert!(matches!(store.commit(put("late", None, 0)).await, Err(StoreError::Unavailable(_))));

        let store = Store::open(&options).await.unwrap();
        assert!(before.len() as u64 == OBJECTS - 1 && content(&store) == before);
        assert_eq!(store.cache().revision(), last);
        assert!(store.cache().watch(&CONFIG_MAPS, first).is_err());
        let mut resumed = store.cache().watch(&CONFIG_MAPS, last).unwrap();
        let next = store.commit(put("n0", None, 0)).await.unwrap().revision;
        assert!(next > last && resumed.next().await.unwrap()[0].revision == next);
    });
}

fn the_largest_value_fits_even_when_encrypted(backend: Backend) {
    let options = options(backend);
    scenario(async {
        let store = Store::open(&options).await.unwrap();
        let secret = |letter: &str, size: usize| {
            let frame = r#"{"metadata":{},"data":""}"#;
            let json = frame.replace(r#""""#, &format!(r#""{}""#, "x".repeat(size - frame.len())));
            Write { key: SECRETS.key(&"n".repeat(63), &letter.repeat(253)), expected: None, value: Some(json.into()) }
        };
        let too_large = store.commit(secret("z", MAX_VALUE_BYTES + 1)).await;
        assert_eq!(too_large.unwrap_err(), StoreError::TooLarge);
        // Together they pass gRPC's usual limit on a reply.
        for letter in ["a", "b", "c"] {
            store.commit(secret(letter, MAX_VALUE_BYTES)).await.unwrap();
        }
        store.close().await;
        assert_eq!(Store::open(&options).await.unwrap().cache().snapshot(&SECRETS).len(), 3);
    });
}

fn a_value_that_cannot_be_read_back_is_not_stored(backend: Backend) {
    let options = options(backend);
    scenario(async {
        let store = Store::open(&options).await.unwrap();
        let broken = Write { value: Some(r#"{"metadata":{"labels":7}}"#.into()), ..put("a", None, 0) };
        assert!(matches!(store.commit(broken).await, Err(StoreError::Malformed(_))));
        store.commit(put("a", None, 1)).await.unwrap();
    });
}

fn a_former_leader_cannot_write(backend: Backend) {
    let options = options(backend);
    scenario(async {
        let store = Store::open(&options).await.unwrap();
        let first = store.lead().await;
        let former = first.store();
        former.commit(put("a", None, 1)).await.unwrap();
        first.resign().await;
        let second = store.lead().await;
        assert_eq!(former.commit(put("b", None, 1)).await.unwrap_err(), StoreError::NotLeader);
        second.store().commit(put("b", None, 2)).await.unwrap();
    });
}
