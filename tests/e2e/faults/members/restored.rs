//! A member whose etcd is put back to an old backup, so that its versions count again from an earlier one.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::checkers::PATIENCE;
use super::rig::{Mode, Rig};
use crate::faults::{report, sized};
use crate::harness::{Etcd, KubeApiserver, eventually_within, run, scratch};

#[test]
fn a_member_restored_from_a_backup_catches_up_and_keeps_what_has_come_back() {
    let mut etcd = Etcd::start(&[]);
    let (mut member, healthy) = (KubeApiserver::start_on(&etcd), KubeApiserver::shared());
    let modes = sized(&[Mode::Push][..], &[Mode::Push, Mode::Pull]);
    let mut rigs = Vec::from_iter(modes.iter().map(|mode| Rig::new([&*member, healthy], *mode, 100 + *mode as u64)));
    let backup = scratch("backup").join("data");
    etcd.process.signal("STOP");
    run(Command::new("cp").arg("-r").arg(&etcd.data_dir).arg(&backup), "").ok();
    etcd.process.signal("CONT");
    let backed_up = Vec::from_iter(rigs.iter().map(|rig| rig.faulty.uids.clone()));

    // Enough versions that the restored member does not catch up with the agent's watches by itself.
    for count in 0..300 {
        member.patch("/api/v1/namespaces/default", &json!({"metadata": {"labels": {"count": count.to_string()}}}));
    }
    for rig in &mut rigs {
        (0..sized(1, 10)).for_each(|_| rig.churn());
        rig.update(&rig.any_name());
        rig.create();
        rig.settle();
    }
    let version = |member: &KubeApiserver| {
        let list = member.get("/api/v1/namespaces").unwrap();
        list["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
    };
    let latest = version(&member);

    member.process.kill();
    etcd.process.kill();
    for rig in &mut rigs {
        rig.create();
        rig.converges(&rig.healthy, PATIENCE).unwrap();
    }
    fs::remove_dir_all(&etcd.data_dir).unwrap();
    fs::rename(&backup, &etcd.data_dir).unwrap();
    etcd.restart();
    member.restart();
    let lost = latest.checked_sub(version(&member)).expect("its versions have gone back");

    let mut returned = 0;
    for (rig, uids) in rigs.iter_mut().zip(backed_up) {
        let strays = Vec::from_iter(uids.keys().filter(|name| !rig.wanted.contains_key(*name)).cloned());
        assert!(!strays.is_empty());
        returned += strays.len();
        rig.faulty.uids = uids;
        // The first time by a list, and the second by a watch.
        for _ in 0..2 {
            eventually_within(PATIENCE, "old and missing copies are mended", || {
                let mut held = rig.values_in(&rig.faulty);
                held.retain(|name, _| !strays.contains(name));
                if held == rig.wanted { Ok(()) } else { Err(held) }
            });
            rig.tamper(&rig.any_name());
        }
        rig.lost_nothing(&rig.faulty).unwrap();
        // No Work records a wish to delete these any more. A template of the same name takes each one up again.
        rig.hub.holds("what has come back stays", || strays.iter().all(|name| member.get(&rig.path(name)).is_some()));
        strays.iter().for_each(|name| rig.create_named(name));
        rig.converges(&rig.faulty, PATIENCE).unwrap();
        strays.iter().for_each(|name| rig.delete(name));
        rig.settle();
    }
    let operations: usize = rigs.iter().map(|rig| rig.operations).sum();
    report("restored member", format!("{operations} operations, {lost} versions lost, {returned} copies came back"));
}
