use flotilla_api::key::Revision;
use flotilla_api::well_known::WORKS;

use super::*;
use crate::{Options, Write};

async fn backup_of(works: &[(&str, &'static str)]) -> Vec<u8> {
    let store = Store::temporary();
    for (name, json) in works {
        let write = Write { key: WORKS.key("karmada-es-a", name), expected: None, value: Some((*json).into()) };
        store.commit(write).await.unwrap();
    }
    store.backup().await.unwrap().flatten().collect()
}

#[tokio::test]
async fn every_cut_and_every_flipped_byte_is_refused() {
    let sound = backup_of(&[("a", r#"{"metadata":{}}"#), ("b", r#"{"metadata":{}}"#)]).await;
    let backup = Backup::parse(sound.clone().into()).unwrap();
    assert_eq!((backup.objects(), backup.revision), (2, Revision(3)));
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1;
        assert!(Backup::parse(flipped.into()).is_err(), "flipped at {at}");
        assert!(Backup::parse(sound[..at].to_vec().into()).is_err(), "cut at {at}");
    }
}

#[tokio::test]
async fn a_backup_shows_one_revision_however_slowly_it_is_read() {
    let store = Store::temporary();
    let big = Bytes::from(format!(r#"{{"metadata":{{}},"data":"{}"}}"#, "x".repeat(CHUNK_BYTES)));
    let write = |name, expected, value| store.commit(Write { key: WORKS.key("a", name), expected, value });
    write("first", None, Some(big.clone())).await.unwrap();
    let last = write("last", None, Some(big)).await.unwrap().revision;
    let mut chunks = store.backup().await.unwrap();
    let head = chunks.next().unwrap();
    write("last", Some(last), None).await.unwrap();
    let backup = Backup::parse([head].into_iter().chain(chunks).flatten().collect()).unwrap();
    assert_eq!((backup.objects(), backup.revision), (2, last));
}

#[tokio::test]
async fn a_deletion_that_was_under_way_is_not_restored_and_no_other_work_is_sent() {
    let going = r#"{"metadata":{"deletionTimestamp":"2020-01-01T00:00:00Z"}}"#;
    let backup = Backup::parse(backup_of(&[("going", going), ("live", r#"{"metadata":{}}"#)]).await.into()).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let options = Options { data_dir: directory.path().into(), ..Options::default() };
    let restored = Restore::default().run(&backup, &options).await.unwrap();
    assert_eq!(restored.spared, 1);
    let works = Store::open(&options).await.unwrap().cache().snapshot(&WORKS);
    let left =
        works.range(None, None).map(|work| (&*work.key.name, work.value()["spec"]["suspendDispatching"] == true));
    assert_eq!(Vec::from_iter(left), [("live", true)]);
}
