//! `flotilla backup` and `flotilla restore`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::scene::{Scene, arrives, leaves};
use crate::harness::{Backend, Hub, JSON, Output, eventually, flotilla, on_both_stores, path_of, scratch};
use crate::storage::{MAPS, config_map, files, reveals_the_secret, secret};

on_both_stores!(
    a_restore_brings_back_the_old_state_at_newer_revisions,
    an_old_backup_changes_nothing_unapproved_and_deletes_nothing
);

pub fn backup(hub: &Hub) -> String {
    let file = scratch("backup").join("hub.backup").display().to_string();
    hub.flotilla(&["backup", &file]).ok();
    file
}

pub fn restore(hub: &Hub, file: &str, more: &[&str]) -> Output {
    let own = ["restore", file, "--data-dir", hub.data_dir.to_str().unwrap()];
    flotilla(&Vec::from_iter(own.into_iter().chain(hub.flags.iter().map(String::as_str)).chain(more.iter().copied())))
}

fn take_revision(object: &mut Value) -> u64 {
    object["metadata"]["resourceVersion"].take().as_str().unwrap().parse().unwrap()
}

fn a_restore_brings_back_the_old_state_at_newer_revisions(backend: Backend) {
    let mut hub = Hub::start_with(backend, &[]);
    let mut saved = [hub.create(&config_map("kept")), hub.create(&secret())];
    saved.iter_mut().for_each(|object| assert!(take_revision(object) > 0));
    let file = backup(&hub);
    assert!(!reveals_the_secret(&fs::read(&file).unwrap()));
    assert!(restore(&hub, &file, &["--replace"]).err().contains("in use by another flotilla process"));

    // Twice, since the second restore must also pass the revisions that the first led to.
    for _ in 0..2 {
        hub.delete(&path_of(&saved[0]));
        let latest = take_revision(&mut hub.create(&config_map("later")));
        assert!(hub.process.terminate().success());
        assert!(restore(&hub, &file, &[]).err().contains("--replace"));
        restore(&hub, &file, &["--replace"]).ok();
        hub.restart();
        for object in &saved {
            let mut restored = hub.get(&path_of(object)).unwrap();
            assert!(take_revision(&mut restored) > latest);
            assert_eq!(&restored, object);
        }
        assert!(hub.get(&format!("{MAPS}/later")).is_none());
        let stale = hub.send("GET", &format!("{MAPS}?watch=true&resourceVersion={latest}"), JSON, "");
        assert!(stale.text.contains(r#""code":410"#), "{stale:?}");
    }
}

#[test]
fn a_single_node_moves_to_etcd_under_another_key_and_back() {
    let mut single = Hub::start();
    let created = single.create(&secret());
    // Enough for several of etcd's transactions, by count and by size.
    for number in 0..150 {
        let mut map = config_map(&format!("m{number}"));
        map["data"]["k"] = "x".repeat(if number < 3 { 900_000 } else { 1 }).into();
        single.create(&map);
    }
    let names = |hub: &Hub| hub.kubectl(&["get", "configmaps,secrets", "-o", "name"]).ok();
    let (file, expected) = (backup(&single), names(&single));
    assert!(single.process.terminate().success());

    let mut grown = Hub::start_with(Backend::Etcd, &[]);
    let config = scratch("config").join("serve.yaml");
    let flags: String = grown.flags.iter().map(|flag| format!("{}\n", flag[2..].replace('=', ": "))).collect();
    let key = single.data_dir.join("encryption.yaml").display().to_string();
    let from_another_node = |data_dir: &Path, more: &[&str]| {
        fs::write(&config, format!("listen: 127.0.0.1:1\ndata-dir: {}\n{flags}", data_dir.display())).unwrap();
        flotilla(&[&["restore", &file, "--replace", "--config", config.to_str().unwrap()], more].concat())
    };
    assert!(from_another_node(&scratch("node"), &["--backup-key", &key]).err().contains("a replica is serving"));
    assert!(grown.process.terminate().success());
    assert!(from_another_node(&grown.data_dir, &[]).err().contains("--backup-key"));
    from_another_node(&grown.data_dir, &["--backup-key", &key]).ok();
    grown.restart();
    assert_eq!(names(&grown), expected);

    let file = backup(&grown);
    assert!(grown.process.terminate().success());
    grown.flags.clear();
    restore(&grown, &file, &[]).ok();
    grown.restart();
    assert_eq!((names(&grown), &grown.get(&path_of(&created)).unwrap()["data"]), (expected, &created["data"]));
}

#[test]
fn a_bad_backup_is_refused_before_anything_is_written() {
    let mut hub = Hub::start();
    let file = backup(&hub);
    assert!(hub.process.terminate().success());
    let (sound, before) = (fs::read(&file).unwrap(), files(&hub.data_dir));
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for (bytes, cause) in [
        (&sound[..sound.len() - 1], "cut off or damaged"),
        (&flipped, "cut off or damaged"),
        (&[], "it is empty"),
        (b"kind: List\n", "not a file that `flotilla backup` wrote"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert!(restore(&hub, &file, &["--replace"]).err().contains(cause), "{cause}");
        assert!(files(&hub.data_dir) == before);
    }
}

#[test]
fn a_role_for_every_plain_path_gives_no_backup() {
    let hub = Hub::start();
    hub.kubectl(&["create", "clusterrole", "paths", "--verb=get", "--non-resource-url=*"]).ok();
    hub.kubectl(&["create", "clusterrolebinding", "paths", "--clusterrole=paths", "--user=monitor"]).ok();
    let monitor = hub.with_header("impersonate-user", "monitor");
    assert_eq!(["/metrics", "/backup"].map(|path| monitor.send("GET", path, JSON, "").code), [200, 403]);
}

fn an_old_backup_changes_nothing_unapproved_and_deletes_nothing(backend: Backend) {
    let mut scene = Scene::new(backend);
    let [old, reborn, new] = ["old", "reborn", "new"].map(|name| scene.config_map(name));
    scene.hub.create(&scene.policy("all", &[&old, &reborn, &new], json!({})));
    for map in [&old, &reborn] {
        scene.hub.create(map);
        scene.members.iter().for_each(|member| drop(arrives(member, map, |_| true)));
    }
    // The backup catches a deletion that is held up by a member that is down.
    scene.members[1].stop();
    scene.hub.delete(&path_of(&reborn));
    leaves(&scene.members[0], &reborn);
    let file = backup(&scene.hub);
    scene.members[1].start();
    leaves(&scene.members[1], &reborn);
    for map in [&reborn, &new] {
        scene.hub.create(map);
    }
    scene.hub.patch(&path_of(&old), &json!({"data": {"a": "2"}}));
    let uids = |scene: &Scene| {
        let copies = scene.members.iter().flat_map(|member| [&old, &reborn, &new].map(|map| member.get(&path_of(map))));
        copies.map(|copy| Some(copy?["metadata"]["uid"].clone())).collect::<Option<Vec<_>>>()
    };
    let before = eventually("all are delivered", || uids(&scene));
    scene.members.iter().for_each(|member| drop(arrives(member, &old, |copy| copy["data"]["a"] == "2")));

    assert!(scene.hub.process.terminate().success());
    assert!(restore(&scene.hub, &file, &["--replace"]).ok().contains("was being deleted then"));
    scene.hub.restart();
    let data =
        || Vec::from_iter(scene.members.iter().map(|member| member.get(&path_of(&old)).unwrap()["data"]["a"].clone()));
    let shown = eventually("both members are compared", || {
        let shown = scene.hub.flotilla(&["approve", "--dry-run"]);
        if shown.stdout.contains("(dry run)") && shown.stderr.is_empty() { Ok(shown.stdout) } else { Err(shown) }
    });
    assert_eq!(shown.matches("hub:    \"1\"\n    member: \"2\"").count(), 2, "{shown}");
    for unknown in ["new", "reborn"] {
        let is_listed = |line: &&str| line.starts_with("Unknown") && line.contains(&format!("{}/{unknown} ", scene.ns));
        assert_eq!(shown.lines().filter(is_listed).count(), 2, "{shown}");
    }
    scene.hub.holds("nothing is rolled back", || data() == ["2", "2"]);
    scene.hub.flotilla(&["approve", "cluster-1", "--yes"]).ok();
    eventually("the approved one is", || data() == ["1", "2"]);
    scene.hub.flotilla(&["approve", "--yes"]).ok();
    eventually("both are", || data() == ["1", "1"]);
    scene.hub.holds("every copy stays", || uids(&scene).as_ref() == Some(&before));

    scene.hub.flotilla(&["prune", "-n", &scene.ns, "new", "--unknown", "--delete-copies", "--yes"]).ok();
    for member in scene.members.iter() {
        assert!(member.get(&path_of(&new)).is_none() && member.get(&path_of(&reborn)).is_some());
    }
}

#[test]
fn scheduled_backups_restore_and_only_the_newest_stay() {
    let mut hub = Hub::start_with(Backend::Embedded, &["--backup-interval=1s", "--backup-keep=2"]);
    let (directory, kept) = (hub.data_dir.join("backups"), hub.create(&secret()));
    let saved = |hub: &Hub| hub.process.log().matches("saved a backup").count();
    eventually("there is one", || saved(&hub) > 0);
    fs::write(directory.join("mine.backup"), "").unwrap();
    let before = saved(&hub);
    eventually("there have been three more", || saved(&hub) >= before + 3);
    assert!(hub.process.terminate().success());
    let names = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let (scheduled, others): (Vec<_>, Vec<_>) =
        names.filter(|name| name.ends_with(".backup")).partition(|name| name.contains("scheduled-"));
    assert_eq!((scheduled.len(), others.len()), (2, 1));
    hub.flags.clear();
    restore(&hub, &scheduled[0], &["--replace"]).ok();
    hub.restart();
    assert_eq!(hub.get(&path_of(&kept)).unwrap()["data"], kept["data"]);

    let check = |keys: &Path| hub.flotilla(&["backup", &scheduled[1], "--keys", keys.to_str().unwrap()]);
    assert!(check(&hub.data_dir).ok().contains("It restores"));
    assert!(check(&Hub::start().data_dir).err().contains("do not open it"));
}
