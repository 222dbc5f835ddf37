use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use flotilla_api::key::{Collection, Revision};
use flotilla_api::object::Part;
use flotilla_api::well_known::{CONFIG_MAPS, SECRETS, WORKS};
use rand::prelude::*;
use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

use super::*;
use crate::{Options, Store, Write};

fn put(name: &str, expected: Option<u64>) -> Write {
    let json = format!(r#"{{"metadata":{{"name":"{name}"}},"data":"{}"}}"#, name.repeat(100));
    Write {
        key: Collection::new("configmaps").key("shop", name),
        expected: expected.map(Revision),
        value: Some(json.into()),
    }
}

fn commit<const N: usize>(writer: &mut Writer, group: [Write; N]) -> Vec<Result<u64, StoreError>> {
    let outcomes = writer.commit(&group.map(|write| Checked::of(write).unwrap()));
    outcomes.into_iter().map(|outcome| Ok(outcome?.revision.0)).collect()
}

/// A disk whose writes or syncs can be made to fail.
#[derive(Clone, Debug, Default)]
struct Disk {
    bytes: Arc<InMemoryBackend>,
    full: Arc<AtomicBool>,
    sync_fails: Arc<AtomicBool>,
}

impl Disk {
    fn writer(&self) -> (Writer, Cache) {
        let (disk, cache) = (self.clone(), Cache::new());
        cache.load(Vec::new(), file::FIRST_REVISION);
        let reopen = move || Ok(redb::Builder::new().create_with_backend(disk.clone())?);
        let database = file::create(self.clone(), &Keyring::default(), &[], file::FIRST_REVISION).unwrap();
        (Writer::new(database, reopen, Arc::default(), cache.clone()), cache)
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        self.bytes.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.bytes.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.bytes.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if self.sync_fails.load(SeqCst) {
            return Err(io::Error::other("sync failed").into());
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if self.full.load(SeqCst) {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        self.bytes.write(offset, data)
    }
}

#[test]
fn each_write_of_a_group_sees_those_before_it() {
    let (mut writer, _) = Disk::default().writer();
    let outcomes = commit(&mut writer, [put("a", None), put("a", None), put("a", Some(2)), put("a", Some(2))]);
    assert_eq!(outcomes, [Ok(2), Err(StoreError::Conflict), Ok(3), Err(StoreError::Conflict)]);
    let broken = Write { value: Some("[]".into()), ..put("b", None) };
    assert!(matches!(Checked::of(broken), Err(StoreError::Malformed(_))));
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let disk = Disk::default();
    let (mut writer, cache) = disk.writer();
    disk.full.store(true, SeqCst);
    for _ in 0..2 {
        assert_eq!(commit(&mut writer, [put("a", None)]), [Err(StoreError::Full)]);
    }
    assert_eq!(cache.revision(), Revision(1));
    disk.full.store(false, SeqCst);
    assert_eq!(commit(&mut writer, [put("a", None)]), [Ok(2)]);
}

#[test]
fn a_failed_commit_that_reached_the_file_is_published_before_the_next() {
    let disk = Disk::default();
    let (mut writer, cache) = disk.writer();
    disk.sync_fails.store(true, SeqCst);
    assert!(matches!(commit(&mut writer, [put("a", None)])[..], [Err(StoreError::Unavailable(_))]));
    assert_eq!(cache.revision(), Revision(1));
    disk.sync_fails.store(false, SeqCst);
    let outcomes = commit(&mut writer, [put("a", None), put("b", None)]);
    assert_eq!(outcomes, [Err(StoreError::Conflict), Ok(3)]);
}

async fn filled() -> (tempfile::TempDir, Options) {
    let directory = tempfile::tempdir().unwrap();
    let options = Options { data_dir: directory.path().into(), ..Options::default() };
    let store = Store::open(&options).await.unwrap();
    for number in 0..20 {
        store.commit(put(&format!("map-{number}"), None)).await.unwrap();
    }
    store.close().await;
    (directory, options)
}

#[tokio::test]
async fn damage_to_any_page_is_refused_unchanged_or_is_harmless() {
    let (directory, options) = filled().await;
    let path = directory.path().join(FILE_NAME);
    let sound = fs::read(&path).unwrap();
    let flips = (0..sound.len()).step_by(4096).flat_map(|page| [page, page + 70]).map(|at| {
        let mut damaged = sound.clone();
        damaged[at] ^= 0x55;
        damaged
    });
    let cuts = [0, 100, 4096, sound.len() / 2].map(|len| sound[..len].to_vec());
    let mut refused = 0;
    for damaged in flips.chain(cuts) {
        fs::write(&path, &damaged).unwrap();
        match Store::open(&options).await {
            Ok(store) => {
                let maps = store.cache().snapshot(&Collection::new("configmaps"));
                assert_eq!((maps.len(), maps.revision()), (20, Revision(21)));
                for map in maps.range(None, None) {
                    let data = map.key.name.repeat(100);
                    assert!(map.json().contains(&data));
                }
                store.close().await;
            }
            Err(error) => {
                assert!(error.to_string().contains("is damaged"), "{error:#}");
                assert!(fs::read(&path).unwrap() == damaged, "the file was changed");
                refused += 1;
            }
        }
    }
    assert!(refused > 10, "only {refused} were refused");
}

#[tokio::test]
async fn a_file_that_a_store_has_open_is_refused_under_another_name() {
    let ((directory, options), (twin, twins)) = (filled().await, filled().await);
    let _running = Store::open(&options).await.unwrap();
    fs::remove_file(twin.path().join(FILE_NAME)).unwrap();
    fs::hard_link(directory.path().join(FILE_NAME), twin.path().join(FILE_NAME)).unwrap();
    let error = Store::open(&twins).await.err().unwrap();
    assert!(format!("{error:#}").contains("is in use by another"), "{error:#}");
}

#[tokio::test]
async fn a_newer_format_is_refused() {
    let (directory, options) = filled().await;
    file::set_format(&directory.path().join(FILE_NAME), file::FORMAT + 1);
    let error = Store::open(&options).await.err().unwrap();
    assert!(format!("{error:#}").contains("upgrade flotilla"), "{error:#}");
}

#[tokio::test]
async fn the_file_stops_growing_under_endless_updates() {
    let (directory, options) = filled().await;
    let store = Store::open(&options).await.unwrap();
    let (mut expected, mut sizes) = (None, Vec::new());
    for _ in 0..2 {
        for _ in 0..200 {
            expected = Some(store.commit(put("busy", expected)).await.unwrap().revision.0);
        }
        sizes.push(fs::metadata(directory.path().join(FILE_NAME)).unwrap().len());
    }
    assert!(sizes[1] <= sizes[0], "{sizes:?}");
}

/// Each object with its revision.
fn content(store: &Store) -> Vec<String> {
    store.cache().everything().1.iter().flat_map(|all| all.range(None, None).map(|object| object.json())).collect()
}

#[tokio::test]
async fn any_run_of_writes_reads_back_and_leaves_no_row_behind() {
    let (directory, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let options = Options { data_dir: directory.path().into(), ..Options::default() };
    let keys = [WORKS, WORKS, WORKS, CONFIG_MAPS, SECRETS].into_iter().zip(0..);
    let keys = Vec::from_iter(keys.map(|(collection, number)| collection.key("shop", &format!("n{number}"))));
    // A Work is encrypted while any part of it mentions a Secret.
    let parts = [r#"{"a":1}"#, r#"{"a":2}"#, r#"{"kind":"Secret"}"#];
    let mut expected = Vec::new();
    for _ in 0..12 {
        let store = Store::open(&options).await.unwrap();
        assert_eq!(content(&store), expected);
        for _ in 0..25 {
            let (key, [spec, status]) =
                (keys.choose(&mut random).unwrap(), [(); 2].map(|()| parts.choose(&mut random).unwrap()));
            let old = store.cache().get(key);
            let write = |value: Option<String>| {
                let expected = old.as_ref().map(|old| old.revision);
                Checked::of(Write { key: key.clone(), expected, value: value.map(Into::into) })
            };
            let write = match (&old, random.random_range(0..6)) {
                (Some(_), 0) => write(None),
                (Some(old), 1..=3) => Checked::of_draft(Object::clone(old).with_status(Part::new(status))),
                (_, 4) => write(Some(format!(r#"{{"metadata":{{}},"spec":{spec}}}"#))),
                _ => write(Some(format!(r#"{{"metadata":{{}},"spec":{spec},"status":{status}}}"#))),
            };
            store.commit_checked(write.unwrap()).await.unwrap();
        }
        expected = content(&store);
        store.close().await;
    }
    let store = Store::open(&options).await.unwrap();
    for old in keys.iter().filter_map(|key| store.cache().get(key)) {
        store.commit(Write { key: old.key.clone(), expected: Some(old.revision), value: None }).await.unwrap();
    }
    store.close().await;
    assert_eq!(rows::counts(&file::open(&directory.path().join(FILE_NAME)).unwrap()), [0; 4]);
}

#[tokio::test]
async fn works_store_a_manifest_that_they_have_alike_once() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(&Options { data_dir: directory.path().into(), ..Options::default() }).await.unwrap();
    for cluster in ["a", "b", "c"] {
        let value = Some(r#"{"metadata":{},"spec":{"workload":{}}}"#.into());
        store.commit(Write { key: WORKS.key(cluster, "web"), expected: None, value }).await.unwrap();
    }
    store.close().await;
    assert_eq!(rows::counts(&file::open(&directory.path().join(FILE_NAME)).unwrap()), [3, 0, 1, 1]);
}
