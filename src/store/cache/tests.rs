use std::collections::BTreeMap;

use futures::FutureExt;
use proptest::prelude::*;

use super::shelf::{HISTORY_AGE, HISTORY_BYTES, HISTORY_CHANGES, UNFOLLOWED_HISTORY_BYTES};
use super::*;
use crate::Mirror;

fn maps() -> Collection {
    Collection::new("configmaps")
}

fn key(path: &str) -> ObjectKey {
    let (namespace, name) = path.split_once('/').unwrap();
    maps().key(namespace, name)
}

fn object(key: ObjectKey, revision: u64, size: usize) -> Arc<Object> {
    let metadata = serde_json::json!({"name": key.name, "namespace": key.namespace});
    let json = format!(r#"{{"metadata":{metadata},"data":"{}"}}"#, "x".repeat(size));
    Arc::new(Object::new(key, Revision(revision), json.as_bytes()).unwrap())
}

/// Writes an object of some size at the next revision, or deletes it.
fn write(cache: &Cache, key: ObjectKey, size: Option<usize>) {
    let revision = Revision(cache.revision().0 + 1);
    let old = cache.get(&key);
    let new = size.map(|size| object(key, revision.0, size));
    cache.publish([&Change { revision, old, new }], revision);
}

fn paths<'a>(objects: impl Iterator<Item = &'a Arc<Object>>) -> Vec<String> {
    let path = |key: &ObjectKey| format!("{}/{}", key.namespace, key.name);
    objects.map(|object| path(&object.key)).collect()
}

fn drain(watch: &mut Watch) -> Result<Vec<u64>, Compacted> {
    let mut revisions = Vec::new();
    while let Some(batch) = watch.next().now_or_never() {
        revisions.extend(batch?.iter().map(|change| change.revision.0));
    }
    Ok(revisions)
}

type Seen = Arc<Mutex<Vec<(String, Option<u64>, Option<u64>)>>>;

fn record(cache: &Cache) -> (Observer, Seen) {
    let seen = Seen::default();
    let (log, reader) = (seen.clone(), cache.clone());
    let observer = cache.observe(move |change| {
        let revision = |object: &Option<Arc<Object>>| object.as_ref().map(|o| o.revision.0);
        assert_eq!(revision(&reader.get(change.key())), revision(&change.new));
        let name = change.key().name.to_string();
        log.lock().push((name, revision(&change.old), revision(&change.new)));
    });
    (observer, seen)
}

#[test]
fn a_range_keeps_to_its_namespace_and_resumes_after_a_key() {
    let cache = Cache::new();
    for path in ["b/2", "a/1", "b/1", "b-x/1", "c/1"] {
        write(&cache, key(path), Some(0));
    }
    let snapshot = cache.snapshot(&maps());
    for (namespace, after, expected) in [
        (None, None, &["a/1", "b/1", "b/2", "b-x/1", "c/1"][..]),
        (Some("b"), None, &["b/1", "b/2"]),
        (Some("b"), Some("a/0"), &["b/1", "b/2"]),
        (Some("b"), Some("b/1"), &["b/2"]),
        (Some("b"), Some("c/0"), &[]),
        (Some("none"), None, &[]),
        (None, Some("b/2"), &["b-x/1", "c/1"]),
    ] {
        let found = paths(snapshot.range(namespace, after.map(key).as_ref()));
        assert_eq!(found, expected, "{namespace:?} after {after:?}");
    }
}

#[test]
fn a_watch_that_falls_behind_the_history_is_compacted() {
    let cache = Cache::new();
    let mut slow = cache.watch(&maps(), Revision(0)).unwrap();
    let count = 2 * HISTORY_CHANGES as u64;
    for _ in 0..count {
        write(&cache, key("a/big"), Some(HISTORY_BYTES / 16));
    }
    let oldest = Revision(count - HISTORY_CHANGES as u64);
    assert_eq!(drain(&mut slow), Err(Compacted { requested: Revision(0), oldest }));
    assert_eq!(slow.progress(), Revision(0));
    assert!(cache.snapshot_at(&maps(), Revision(oldest.0 - 1)).is_err());
    let mut recent = cache.watch(&maps(), oldest).unwrap();
    assert_eq!(drain(&mut recent).unwrap().len(), HISTORY_CHANGES);
}

#[test]
fn a_collection_keeps_its_full_history_once_a_client_has_listed_it() {
    let cache = Cache::new();
    let is_kept = |from: Revision| {
        let size = UNFOLLOWED_HISTORY_BYTES / HISTORY_CHANGES;
        (0..2 * HISTORY_CHANGES).for_each(|_| write(&cache, key("a/1"), Some(size)));
        cache.snapshot_at(&maps(), from).is_ok()
    };
    assert!(!is_kept(cache.snapshot(&maps()).revision()));
    assert!(is_kept(cache.snapshot_to_follow(&maps()).revision()));
}

#[test]
fn a_narrow_watch_gets_only_its_own_changes_and_is_not_left_behind_by_the_others() {
    let cache = Cache::new();
    let scopes = [("a", ""), ("", "1"), ("a", "1"), ("c", "")];
    let mut watches =
        scopes.map(|(namespace, name)| cache.watch(&maps(), Revision(0)).unwrap().within(namespace, name));
    ["a/1", "a/2", "b/1"].into_iter().for_each(|path| write(&cache, key(path), Some(0)));
    assert_eq!(watches.each_mut().map(|watch| drain(watch).unwrap()), [vec![1, 2], vec![1, 3], vec![1], vec![]]);

    (0..2 * HISTORY_CHANGES).for_each(|_| write(&cache, key("b/big"), Some(HISTORY_BYTES / 16)));
    let quiet = cache.revision();
    ["a/1", "b/2"].into_iter().for_each(|path| write(&cache, key(path), Some(0)));
    assert_eq!(watches.each_mut().map(Watch::progress), [quiet, quiet, quiet, cache.revision()]);
    let next = || vec![quiet.0 + 1];
    assert_eq!(watches.each_mut().map(|watch| drain(watch).unwrap()), [next(), next(), next(), vec![]]);

    cache.load(Vec::new(), Revision(1000));
    assert!(watches.iter_mut().all(|watch| drain(watch).is_err()));
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_watches_gets_one_change_at_once_and_those_on_its_heels_in_a_batch() {
    let cache = Cache::new();
    let mut crowd = Vec::from_iter((0..1000).map(|_| cache.watch(&maps(), Revision(0)).unwrap()));
    let mut all_get = |expected: &[u64]| crowd.iter_mut().for_each(|watch| assert_eq!(drain(watch).unwrap(), expected));
    all_get(&[]);
    write(&cache, key("a/1"), Some(0));
    all_get(&[1]);
    write(&cache, key("a/1"), Some(1));
    all_get(&[]);
    write(&cache, key("a/1"), Some(2));
    tokio::time::advance(std::time::Duration::from_millis(49)).await;
    all_get(&[]);
    tokio::time::advance(std::time::Duration::from_millis(1)).await;
    all_get(&[2, 3]);
}

#[test]
fn history_expires_but_a_watch_that_missed_nothing_goes_on() {
    let cache = Cache::new();
    write(&cache, key("a/1"), Some(0));
    let mut current = cache.watch(&maps(), Revision(1)).unwrap();
    cache.sweep(Instant::now() + HISTORY_AGE);
    assert!(cache.watch(&maps(), Revision(0)).is_err());
    write(&cache, key("a/1"), None);
    assert_eq!(drain(&mut current), Ok(vec![2]));
}

#[test]
fn progress_passes_other_collections_but_never_an_unread_change() {
    let cache = Cache::new();
    let other = || Collection::new("secrets").key("a", "1");
    let mut watch = cache.watch(&maps(), Revision(0)).unwrap();
    write(&cache, other(), Some(0));
    assert_eq!(watch.progress(), Revision(1));
    write(&cache, key("a/1"), Some(0));
    write(&cache, other(), None);
    assert_eq!(watch.progress(), Revision(1));
    assert_eq!(drain(&mut watch), Ok(vec![2]));
    assert_eq!(watch.progress(), Revision(3));
}

#[test]
fn an_observer_gets_what_exists_then_each_change_until_it_is_dropped() {
    let cache = Cache::new();
    write(&cache, key("a/1"), Some(0));
    let _broken = cache.observe(|_| panic!("a bug in another observer"));
    let (observer, seen) = record(&cache);
    write(&cache, key("a/1"), Some(1));
    write(&cache, key("a/1"), None);
    drop(observer);
    write(&cache, key("a/2"), Some(0));
    let name = || "1".to_owned();
    let expected = [(name(), None, Some(1)), (name(), Some(1), Some(2)), (name(), Some(2), None)];
    assert_eq!(*seen.lock(), expected);
}

#[test]
fn a_reload_gives_observers_the_difference_and_ends_watches() {
    let cache = Cache::new();
    for path in ["a/kept", "a/changed", "a/gone"] {
        write(&cache, key(path), Some(0));
    }
    let mut watch = cache.watch(&maps(), cache.revision()).unwrap();
    let (_observer, seen) = record(&cache);
    seen.lock().clear();
    let fresh = [("a/kept", 1), ("a/changed", 7), ("a/new", 5)];
    cache.load(fresh.map(|(path, at)| object(key(path), at, 0)).into(), Revision(9));
    let expected = [("new", None, Some(5)), ("changed", Some(2), Some(7)), ("gone", Some(3), None)];
    assert_eq!(*seen.lock(), expected.map(|(name, old, new)| (name.to_owned(), old, new)));
    assert!(drain(&mut watch).is_err());
    assert!(cache.watch(&Collection::new("unseen"), Revision(8)).is_err());
}

#[test]
fn a_mirror_holds_only_what_parses() {
    let cache = Cache::new();
    write(&cache, key("a/1"), Some(0));
    let small = |object: &Object| (object.size() < 200).then_some(object.revision);
    let mirror = Mirror::new(&cache, &[maps()], small);
    write(&cache, key("a/2"), Some(0));
    write(&cache, Collection::new("secrets").key("a", "1"), Some(0));
    let before = mirror.all();
    write(&cache, key("a/1"), Some(200));
    assert_eq!((before.len(), mirror.all().len()), (2, 1));
    assert_eq!(mirror.get(&key("a/2")).as_deref(), Some(&Revision(2)));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_past_revision_can_be_listed_and_watched_from(
        steps in prop::collection::vec((0..6u8, any::<bool>()), 0..200),
    ) {
        let cache = Cache::new();
        let mut states = vec![BTreeMap::new()];
        for (name, delete) in steps {
            let (key, mut state) = (key(&format!("a/{name}")), states.last().unwrap().clone());
            let deleted = delete && state.remove(&key).is_some();
            if !deleted {
                state.insert(key.clone(), Revision(states.len() as u64));
            }
            write(&cache, key, (!deleted).then_some(0));
            states.push(state);
        }
        for (at, state) in (0..).zip(&states) {
            let snapshot = cache.snapshot_at(&maps(), Revision(at)).unwrap();
            let listed = snapshot.range(None, None).map(|o| (o.key.clone(), o.revision));
            prop_assert_eq!(&listed.collect::<BTreeMap<_, _>>(), state);
            let watched = drain(&mut cache.watch(&maps(), Revision(at)).unwrap()).unwrap();
            prop_assert_eq!(watched, (at + 1..states.len() as u64).collect::<Vec<_>>());
        }
    }
}
