//! A store that is out of space says so, refuses new objects with 507, serves reads and deletions, loses nothing, and
//! recovers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::Value;

use super::{etcd_revision, replica, revision};
use crate::faults::{choices, report, sized};
use crate::harness::{Api, Etcd, Hub, JSON, Process, Reply, eventually, flotilla, run, scratch, unique};
use crate::storage::{MAPS, config_map};

const MIB: usize = 1 << 20;
const WRITERS: u64 = 4;

/// The revision of each ConfigMap whose creation was acknowledged.
#[derive(Default)]
struct Ledger(Mutex<BTreeMap<String, u64>>);

impl Ledger {
    fn create(&self, api: &Api, bytes: usize) -> Result<(), Box<Reply>> {
        let name = unique("filler");
        let mut map = config_map(&name);
        map["data"]["filling"] = "x".repeat(bytes).into();
        let reply = api.send("POST", MAPS, JSON, map.to_string());
        if reply.code != 201 {
            return Err(reply.into());
        }
        self.0.lock().insert(name, revision(&reply.body));
        Ok(())
    }

    /// Writes until each writer has been refused a few times.
    fn fill(&self, api: &Api) {
        thread::scope(|scope| {
            for mut random in (0..WRITERS).map(choices) {
                scope.spawn(move || {
                    let outcomes = (0..5000).map(|_| self.create(api, random.random_range(2000..30_000)));
                    let refusals = Vec::from_iter(outcomes.filter_map(Result::err).take(3));
                    assert_eq!(refusals.len(), 3, "the store never filled up");
                    for reply in refusals {
                        assert!(reply.code == 507 && reply.text.contains("out of space"), "{reply:?}");
                    }
                });
            }
        });
    }

    fn delete(&self, api: &Api, count: usize) {
        for _ in 0..count {
            let path = format!("{MAPS}/{}", self.0.lock().pop_first().unwrap().0);
            api.delete(&path);
            assert_eq!(api.get(&path), None);
        }
    }

    fn check(&self, api: &Api) -> Result<(), String> {
        let list = api.get(MAPS).unwrap();
        let entry = |map: &Value| (map["metadata"]["name"].as_str().unwrap().to_owned(), revision(map));
        let stored = BTreeMap::from_iter(list["items"].as_array().unwrap().iter().map(entry));
        let ledger = self.0.lock();
        let lost = ledger.iter().find(|(name, revision)| stored.get(*name) != Some(*revision));
        lost.map_or(Ok(()), |(name, _)| Err(format!("{name} was lost")))
    }

    /// Fills the store and makes room, with the hub running and a watch open throughout.
    fn fill_and_recover(&self, api: &Api, make_room: impl FnOnce()) {
        let start = revision(&api.get(MAPS).unwrap());
        let watch = api.watch(&format!("{MAPS}?resourceVersion={start}"));
        self.fill(api);
        eventually("it is not ready", || api.send("GET", "/readyz", JSON, "").text.contains("[-]space failed"));
        self.delete(api, 3);
        self.check(api).unwrap();
        make_room();
        eventually("a write succeeds", || self.create(api, 30_000));
        eventually("it is ready", || api.is_ready());
        let mut due = Vec::from_iter(self.0.lock().values().copied().filter(|revision| *revision > start));
        due.sort();
        let mut watched = watch.map(|event| revision(&event["object"]));
        assert!(due.iter().all(|due| watched.any(|seen| seen == *due)), "the watch missed a write");
    }
}

/// A small file system that lasts as long as the process. It is reached through that process's view of the mounts.
fn small_disk(bytes: usize) -> (Process, PathBuf) {
    let script = format!(r#"mount -t tmpfs -o size={bytes} tmpfs "$0" && echo "/proc/$$/root$0" && exec sleep 86400"#);
    let mount = scratch("disk");
    let mut holder =
        Process::start("unshare", ["--mount", "--map-root-user", "sh", "-c", &script, mount.to_str().unwrap()]);
    let said = eventually("the disk is mounted", || Some(holder.log()).filter(|log| log.ends_with('\n')));
    assert!(
        said.starts_with("/proc/") && holder.is_running(),
        "this test needs user namespaces for `unshare --mount --map-root-user`. On Ubuntu, allow those with \
         `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. It said: {said}"
    );
    (holder, said.trim().into())
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room() {
    let rounds = sized(1, 6);
    let (_holder, disk) = small_disk((rounds + 4) * MIB);
    let ballast = |round: usize| disk.join(format!("ballast-{round}"));
    (0..=rounds).for_each(|round| fs::write(ballast(round), vec![1; MIB]).unwrap());
    let (mut hub, ledger) = (Hub::start_in(disk.join("data"), Vec::new()), Ledger::default());
    for round in 0..rounds {
        ledger.fill_and_recover(&hub, || fs::remove_file(ballast(round)).unwrap());
    }
    ledger.fill(&hub);
    hub.process.kill();
    fs::remove_file(ballast(rounds)).unwrap();
    hub.restart();
    ledger.check(&hub).unwrap();
    report("full disk", format_args!("filled {} times, {} writes kept", rounds + 1, ledger.0.lock().len()));

    // The planted bug: a rogue client stands in for a store that loses a write.
    let (name, _) = ledger.0.lock().first_key_value().map(|(name, revision)| (name.clone(), *revision)).unwrap();
    hub.delete(&format!("{MAPS}/{name}"));
    assert_eq!(ledger.check(&hub), Err(format!("{name} was lost")));
}

#[test]
fn deleting_objects_is_a_way_out_of_a_full_disk_also_after_a_restart_and_a_failed_restore() {
    let (_holder, disk) = small_disk(8 * MIB);
    let (mut hub, ledger) = (Hub::start_in(disk.join("data"), Vec::new()), Ledger::default());
    ledger.fill(&hub);
    assert!(hub.flotilla(&["status"]).err().contains("out of space"));
    let (backup, data) = (scratch("backup").join("hub.backup"), hub.data_dir.to_str().unwrap().to_owned());
    hub.flotilla(&["backup", backup.to_str().unwrap()]).ok();
    hub.process.kill();
    flotilla(&["restore", backup.to_str().unwrap(), "--replace", "--data-dir", &data]).err();
    let files = fs::read_dir(&data).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(Vec::from_iter(files.filter(|name| name.contains("redb"))), ["store.redb"]);

    hub.restart();
    let half = ledger.0.lock().len() / 2;
    ledger.delete(&hub, half);
    eventually("it is ready", || hub.is_ready());
    ledger.create(&hub, 30_000).unwrap();
    ledger.check(&hub).unwrap();
}

#[test]
fn a_full_etcd_refuses_writes_until_its_alarm_is_disarmed() {
    // etcd learns its size only as it ends a batch, so small batches keep it from going far past the quota.
    let etcd = Etcd::start(&[&format!("--quota-backend-bytes={}", 10 * MIB), "--backend-batch-limit=40"]);
    for number in 0..20 {
        let put = ["--endpoints", &etcd.url, "put", &format!("/ballast/{}/{number}", number / 10)];
        run(Command::new("etcdctl").args(put), &"x".repeat(MIB / 4)).ok();
    }
    let make_room = |half: &str| {
        etcd.etcdctl(&["del", "--prefix", half]).ok();
        etcd.etcdctl(&["compact", "--physical", &etcd_revision(&etcd).to_string()]).ok();
        etcd.etcdctl(&["defrag", "--command-timeout=60s"]).ok();
        etcd.etcdctl(&["alarm", "disarm"]).ok();
    };
    let (mut hub, ledger) = (replica(None, &[&etcd.url], &[]), Ledger::default());
    ledger.fill_and_recover(&hub, || make_room("/ballast/0/"));

    ledger.fill(&hub);
    ledger.delete(&hub, 1);
    hub.restart();
    ledger.delete(&hub, 2);
    ledger.check(&hub).unwrap();
    assert!(hub.flotilla(&["status"]).err().contains("out of space"));
    eventually("it says why it does not lead", || hub.process.log().contains("cannot stand for leader"));
    make_room("/ballast/1/");
    eventually("it leads", || hub.get("/flotilla/replica").unwrap()["store"]["leads"] == true);
    eventually("a write succeeds", || ledger.create(&hub, 30_000));
    report("full etcd", format_args!("filled 2 times, {} writes kept", ledger.0.lock().len()));
}
