//! What only the etcd back end has to get right: several replicas, and an etcd that fails.

use std::fs;
use std::time::Duration;

use flotilla_api::well_known::CONFIG_MAPS;
use flotilla_store::{EtcdOptions, Options, Store, StoreError, Write};
use futures::FutureExt;
use serde_json::json;

use crate::harness::{Backend, Cable, Etcd, Fault, Hub, block_on, eventually, lasts, path_of, scratch, unique};
use crate::store_conformance::{count, delete, increment, options, put, scenario};

fn on(servers: &[&str]) -> Options {
    let etcd = EtcdOptions { servers: servers.iter().map(ToString::to_string).collect(), ..EtcdOptions::default() };
    Options { data_dir: scratch("store"), etcd: Some(etcd), encryption_config: None }
}

/// Options for another replica of the hub in `first`, with its encryption key.
fn beside(first: &Options, options: Options) -> Options {
    let data_dir = scratch("replica");
    fs::copy(first.data_dir.join("encryption.yaml"), data_dir.join("encryption.yaml")).unwrap();
    Options { data_dir, ..options }
}

fn open(options: &Options) -> Store {
    block_on(Store::open(options)).unwrap()
}

fn refusal(options: &Options) -> String {
    format!("{:#}", block_on(Store::open(options)).err().expect("a refusal"))
}

/// Commits until the store answers. An attempt without an answer may have been the one that won.
fn insist(store: &Store, write: &Write) {
    eventually("the write is stored", || match block_on(store.commit(write.clone())) {
        Ok(_) | Err(StoreError::Conflict) => Ok(()),
        Err(error) => Err(error),
    });
}

#[test]
fn replicas_see_each_others_writes_after_a_sync_or_a_conflict() {
    let first = options(Backend::Etcd);
    let (a, b) = (open(&first), open(&beside(&first, first.clone())));
    scenario(async {
        for round in 1..=50 {
            increment(&a, "seen").await;
            b.sync().await.unwrap();
            assert_eq!(count(&b, "seen"), Some(round));
            tokio::join!(increment(&a, "raced"), increment(&b, "raced"));
        }
        a.sync().await.unwrap();
        assert_eq!(count(&a, "raced"), Some(100));
    });
}

#[test]
fn a_second_replica_needs_the_encryption_key_of_the_first() {
    let first = options(Backend::Etcd);
    let _running = open(&first);
    let second = Options { data_dir: scratch("replica"), ..first };
    assert!(refusal(&second).contains("from another replica"));
    assert_eq!(fs::read_dir(&second.data_dir).unwrap().count(), 0);
}

#[test]
fn a_leader_that_is_cut_off_is_replaced_and_writes_nothing_more() {
    let etcd = Etcd::start(&[]);
    let cable = Cable::to(&etcd.url);
    let first = on(&[&cable.url]);
    let (a, b) = (open(&first), open(&beside(&first, on(&[&etcd.url]))));
    scenario(async {
        let old = a.lead().await;
        old.store().commit(put("a", None, 1)).await.unwrap();
        let mut waiting = Box::pin(b.lead());
        lasts("only one leads", || waiting.as_mut().now_or_never().is_none());
        cable.fail(Fault::Cut);
        let new = waiting.await;
        assert_eq!(count(&b, "a"), Some(1));
        old.lost().await;
        cable.mend();
        assert_eq!(old.store().commit(put("b", None, 1)).await.unwrap_err(), StoreError::NotLeader);
        new.resign().await;
        a.lead().await.store().commit(put("b", None, 2)).await.unwrap();
    });
}

#[test]
fn etcd_itself_refuses_a_leader_that_has_not_noticed_its_loss() {
    let etcd = Etcd::start(&[]);
    // The store's tasks run only while this runtime does, so in between it is as good as paused.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let store = runtime.block_on(Store::open(&on(&[&etcd.url]))).unwrap();
    let leader = runtime.block_on(store.lead());
    etcd.etcdctl(&["del", "/flotilla/leader"]).ok();
    assert!(leader.lost().now_or_never().is_none());
    assert_eq!(runtime.block_on(leader.store().commit(put("a", None, 1))).unwrap_err(), StoreError::NotLeader);
    assert_eq!(etcd.etcdctl(&["get", "--prefix", "/flotilla/objects/"]).ok(), "");
}

#[test]
fn a_broken_watch_resumes_without_a_gap_or_reloads_after_a_compaction() {
    let etcd = Etcd::start(&[]);
    let cable = Cable::to(&etcd.url);
    let first = on(&[&etcd.url]);
    let (writer, reader) = (open(&first), open(&beside(&first, on(&[&cable.url]))));
    scenario(async {
        let mut watch = reader.cache().watch(&CONFIG_MAPS, reader.cache().revision()).unwrap();
        cable.fail(Fault::Cut);
        let missed = [increment(&writer, "a").await.revision, increment(&writer, "a").await.revision];
        assert!(matches!(reader.sync().await, Err(StoreError::Unavailable(_))));
        cable.mend();
        reader.cache().reached(missed[1]).await;
        assert_eq!(watch.next().await.unwrap().iter().map(|change| change.revision).collect::<Vec<_>>(), missed);

        cable.fail(Fault::Cut);
        let deleted = writer.commit(delete("a", missed[1])).await.unwrap().revision;
        etcd.etcdctl(&["compact", "--physical", &deleted.to_string()]).ok();
        cable.mend();
        assert!(watch.next().await.is_err());
        assert_eq!((count(&reader, "a"), reader.cache().revision()), (None, deleted));
        increment(&reader, "a").await;
    });
}

#[test]
fn writes_go_on_while_each_member_of_three_is_killed_in_turn() {
    let mut members = Etcd::cluster(3, "http", &[]);
    let store = open(&on(&members.iter().map(|member| member.url.as_str()).collect::<Vec<_>>()));
    let mut watch = store.cache().watch(&CONFIG_MAPS, store.cache().revision()).unwrap();
    for (number, member) in (0..).zip(&mut members) {
        member.process.kill();
        insist(&store, &put(&format!("n{number}"), None, number));
        member.restart();
    }
    let watched: Vec<_> = block_on(watch.next()).unwrap().iter().map(|change| change.key().name.to_string()).collect();
    assert_eq!(watched, ["n0", "n1", "n2"]);
}

#[test]
fn a_read_leaves_a_member_that_holds_it_before_the_calls_deadline() {
    let etcd = Etcd::start(&[]);
    let cables = [Cable::to(&etcd.url), Cable::to(&etcd.url)];
    let store = open(&on(&[&cables[0].url, &cables[1].url]));
    cables[0].fail(Fault::Hung);
    let synced = block_on(async { tokio::time::timeout(Duration::from_secs(9), store.sync()).await });
    assert_eq!(synced, Ok(Ok(())));
}

#[test]
fn an_emptied_etcd_is_never_taken_for_deletions() {
    let wipes: [fn(&mut Etcd); 2] = [
        |etcd| drop(etcd.etcdctl(&["del", "--prefix", "/flotilla/"]).ok()),
        |etcd| {
            etcd.process.kill();
            fs::remove_dir_all(&etcd.data_dir).unwrap();
            etcd.restart();
        },
    ];
    for wipe in wipes {
        let mut etcd = Etcd::start(&[]);
        let options = on(&[&etcd.url]);
        let store = open(&options);
        insist(&store, &put("a", None, 1));
        wipe(&mut etcd);
        eventually("writes are refused", || {
            block_on(store.commit(put("b", None, 1))).unwrap_err().to_string().contains("no longer holds")
        });
        assert!(block_on(store.sync()).is_err());
        assert_eq!(count(&store, "a"), Some(1));
        block_on(store.close());
        assert!(refusal(&options).contains("has no data under /flotilla/"));
        assert_eq!(etcd.etcdctl(&["get", "--prefix", "/"]).ok(), "");
    }
}

#[test]
fn a_value_that_cannot_be_read_stops_the_store_until_it_is_mended() {
    let etcd = Etcd::start(&[]);
    let store = open(&on(&[&etcd.url]));
    etcd.etcdctl(&["put", "/flotilla/objects/configmaps/shop/bad", "not JSON"]).ok();
    eventually("the cause is named", || {
        block_on(store.sync()).is_err_and(|error| error.to_string().contains("configmaps/shop/bad is damaged"))
    });
    etcd.etcdctl(&["del", "/flotilla/objects/configmaps/shop/bad"]).ok();
    insist(&store, &put("a", None, 1));
}

#[test]
fn a_full_etcd_refuses_writes_and_still_serves_reads() {
    let etcd = Etcd::start(&["--quota-backend-bytes=500000"]);
    let store = open(&on(&[&etcd.url]));
    let big = format!(r#"{{"metadata":{{}},"data":"{}"}}"#, "x".repeat(1 << 20));
    let write = Write { value: Some(big.into()), ..put("big", None, 0) };
    assert_eq!(block_on(store.commit(write)).unwrap_err(), StoreError::Full);
    block_on(store.sync()).unwrap();
    etcd.etcdctl(&["alarm", "disarm"]).ok();
    insist(&store, &put("a", None, 1));
}

#[test]
fn old_revisions_are_compacted_away() {
    let etcd = Etcd::start(&[]);
    let mut options = on(&[&etcd.url]);
    options.etcd.as_mut().unwrap().compaction_interval = std::time::Duration::from_millis(50);
    let store = open(&options);
    let [old, _] = [(); 2].map(|()| block_on(increment(&store, "a")).revision);
    eventually("etcd has compacted", || {
        etcd.etcdctl(&["get", "/flotilla/head", &format!("--rev={old}")]).stderr.contains("has been compacted")
    });
}

#[test]
fn a_newer_format_is_refused() {
    let etcd = Etcd::start(&[]);
    etcd.etcdctl(&["put", "/flotilla/format", "999 id"]).ok();
    assert!(refusal(&on(&[&etcd.url])).contains("upgrade flotilla"));
}

#[test]
fn the_leader_gives_back_the_room_that_etcd_wastes() {
    let etcd = Etcd::start(&[]);
    let servers = format!("--etcd-servers={}", etcd.url);
    let hub = Hub::start_with(
        Backend::Embedded,
        &[&servers, "--etcd-compaction-interval=1s", "--etcd-defragment-interval=1s"],
    );
    let size = || hub.get("/flotilla/replica").unwrap()["store"]["etcd"][&etcd.url]["Ok"]["bytes"].as_u64().unwrap();
    let large = |index| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": format!("large-{index}")}, "data": {"a": "x".repeat(1_000_000)}});
    let all = Vec::from_iter((0..40).map(|index| path_of(&hub.create(&large(index)))));
    eventually("the file has grown", || size() > 36_000_000);
    all.iter().for_each(|path| drop(hub.delete(path)));
    // etcd counts a page as free only after some later writes.
    eventually("the file has shrunk", || {
        hub.kubectl(&["create", "namespace", &unique("later")]).success && size() < 10_000_000
    });
}
