use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use flotilla_api::key::{Collection, Revision};
use redb::backends::InMemoryBackend;
use redb::{BackendError, StorageBackend};

use super::*;
use crate::{Options, Store, record};

fn put(name: &str, expected: Option<u64>) -> Write {
    let json = format!(r#"{{"metadata":{{"name":"{name}"}},"data":"{}"}}"#, name.repeat(100));
    Write {
        key: Collection::new("configmaps").key("shop", name),
        expected: expected.map(Revision),
        value: Some(json.into()),
    }
}

fn revisions(outcomes: Vec<Result<Change, StoreError>>) -> Vec<Result<u64, StoreError>> {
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
        let database = file::create(self.clone(), file::FIRST_REVISION).unwrap();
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
    let broken = Write { value: Some("[]".into()), ..put("b", None) };
    let group = [put("a", None), put("a", None), broken, put("a", Some(2)), put("a", Some(2))];
    let outcomes = revisions(writer.commit(&group));
    use StoreError::{Conflict, Malformed};
    assert!(matches!(outcomes[..], [Ok(2), Err(Conflict), Err(Malformed(_)), Ok(3), Err(Conflict)]), "{outcomes:?}");
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let disk = Disk::default();
    let (mut writer, cache) = disk.writer();
    disk.full.store(true, SeqCst);
    for _ in 0..2 {
        assert_eq!(revisions(writer.commit(&[put("a", None)])), [Err(StoreError::Full)]);
    }
    assert_eq!(cache.revision(), Revision(1));
    disk.full.store(false, SeqCst);
    assert_eq!(revisions(writer.commit(&[put("a", None)])), [Ok(2)]);
}

#[test]
fn a_failed_commit_that_reached_the_file_is_published_before_the_next() {
    let disk = Disk::default();
    let (mut writer, cache) = disk.writer();
    disk.sync_fails.store(true, SeqCst);
    assert!(matches!(writer.commit(&[put("a", None)])[..], [Err(StoreError::Unavailable(_))]));
    assert_eq!(cache.revision(), Revision(1));
    disk.sync_fails.store(false, SeqCst);
    let outcomes = revisions(writer.commit(&[put("a", None), put("b", None)]));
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
                    assert!(str::from_utf8(map.json()).unwrap().contains(&data));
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
async fn a_newer_format_is_refused() {
    let (directory, options) = filled().await;
    file::set_format(&directory.path().join(FILE_NAME), record::FORMAT + 1);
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
