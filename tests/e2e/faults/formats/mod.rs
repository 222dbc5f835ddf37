//! What earlier builds stored, in `tests/fixtures/`, must open whole: as a data directory, in etcd, and as a backup.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::json::Json;
use flotilla_api::karmada::removal::RESTORED;
use flotilla_api::revocation;
use flotilla_store::{EtcdOptions, Options, Store};
use serde_json::{Value, json};

use super::report;
use crate::harness::scene::{arrives, merged};
use crate::harness::{Etcd, Hub, JSON, block_on, flotilla, path_of, run, scratch};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn fixtures() -> Vec<PathBuf> {
    let entries = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    let formats = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert!(["format-1", "format-2"].iter().all(|name| formats.iter().any(|path| path.ends_with(name))));
    formats
}

fn lines(file: &Path) -> Vec<Value> {
    fs::read_to_string(file).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A private copy of the data directory, less some files.
fn data_dir(fixture: &Path, without: &[&str]) -> PathBuf {
    let copy = scratch("fixture").join("data");
    run(Command::new("cp").arg("-R").args([&fixture.join("data"), &copy]), "").ok();
    run(Command::new("chmod").args(["-R", "u+w,go="]).arg(&copy), "").ok();
    without.iter().for_each(|name| fs::remove_file(copy.join(name)).unwrap());
    copy
}

/// An etcd that holds `pairs`, and a data directory that goes with it.
fn load_dump(fixture: &Path, pairs: &[Value]) -> (Etcd, PathBuf) {
    let (etcd, data_dir) = (Etcd::start(&[]), data_dir(fixture, &["store.redb"]));
    fs::write(data_dir.join("store.id"), fs::read(fixture.join("etcd.store.id")).unwrap()).unwrap();
    for batch in pairs.chunks(100) {
        let puts = Vec::from_iter(batch.iter().map(|pair| json!({"request_put": pair})));
        let post = ["--fail", "--silent", "--show-error", "--data-binary", "@-", &format!("{}/v3/kv/txn", etcd.url)];
        run(Command::new("curl").args(post), &json!({"success": puts}).to_string()).ok();
    }
    (etcd, data_dir)
}

/// Compares what the store holds before any controller has run, since those act on the time of day.
fn is_whole(fixture: &Path, data_dir: &Path, etcd: Option<&Etcd>) -> Result<usize, String> {
    let by_uid = |mut object: Value| {
        object["metadata"]["resourceVersion"].take();
        // What a restore adds goes again on approval.
        flotilla_plan::restore::resume(&mut object);
        object.unset(&["metadata", "annotations", RESTORED]);
        object.unset_if_empty(&["metadata", "annotations"]);
        (object["metadata"]["uid"].to_string(), object)
    };
    let etcd = etcd.map(|etcd| EtcdOptions { servers: vec![etcd.url.clone()], ..EtcdOptions::default() });
    let store = block_on(Store::open(&Options { data_dir: data_dir.into(), etcd, ..Options::default() })).unwrap();
    let (_, collections) = store.cache().everything();
    let stored = collections.iter().flat_map(|all| all.range(None, None));
    let found = BTreeMap::from_iter(stored.filter(|it| it.key != revocation::key()).map(|it| by_uid(it.value())));
    block_on(store.close());
    let expected = BTreeMap::from_iter(lines(&fixture.join("objects.jsonl")).into_iter().map(by_uid));
    match expected.keys().chain(found.keys()).find(|uid| found.get(*uid) != expected.get(*uid)) {
        Some(uid) => Err(format!("the store holds {:?} for {:?}", found.get(uid), expected.get(uid))),
        None => Ok(found.len()),
    }
}

/// A hub takes up the work where the old one left it.
fn opens_and_serves(form: &str, fixture: &Path, data_dir: PathBuf, etcd: Option<&Etcd>) {
    let count = is_whole(fixture, &data_dir, etcd).unwrap();
    let hub = Hub::start_in(data_dir, Vec::from_iter(etcd.map(|etcd| format!("--etcd-servers={}", etcd.url))));
    let objects = lines(&fixture.join("objects.jsonl"));
    let named = |kind: &str, name: &str| {
        objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap()
    };

    let metadata = json!({"name": "new", "namespace": "shop"});
    hub.create(&json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata}));
    let binding = merged(named("ResourceBinding", "w-widget").clone(), json!({"metadata": {"name": "new-widget"}}));
    arrives(&hub, &binding, |_| true);

    for old in objects.iter().filter(|object| object["kind"] != "Event") {
        let path = path_of(old);
        let served = hub.get(&path).unwrap_or_else(|| panic!("{path} is gone"));
        let mut kept = vec!["/metadata/uid", "/metadata/deletionTimestamp", "/status/rollout/phase"];
        if old["metadata"]["namespace"] == "shop" {
            kept.extend(["/data", "/binaryData", "/spec"]);
        }
        for field in kept {
            assert_eq!(served.pointer(field), old.pointer(field), "{field} of {path}");
        }
    }
    // Its stored definitions have gained the later version.
    assert!(hub.get("/apis/multicluster.x-k8s.io/v1beta1/serviceimports").is_some());
    let imports = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/serviceimports.multicluster.x-k8s.io";
    let versions = hub.get(imports).unwrap()["spec"]["versions"].take();
    assert_eq!(versions[0]["schema"], versions[1]["schema"], "the stored version has all the fields");
    // The etcd was filled by a restore too. The build of format 1 took no credentials away in that.
    if form == "backup" || form == "etcd" && !fixture.ends_with("format-1") {
        hub.flotilla(&["approve", "--credentials", "--yes"]).ok();
    }
    let token = BASE64_STANDARD.decode(named("Secret", "reader")["data"]["token"].as_str().unwrap()).unwrap();
    let reader = hub.with_token(str::from_utf8(&token).unwrap());
    let codes =
        ["configmaps", "secrets"].map(|it| reader.send("GET", &format!("/api/v1/namespaces/shop/{it}"), JSON, "").code);
    assert_eq!(codes, [200, 403]);
    report(&format!("{}, {form}", fixture.file_name().unwrap().display()), format_args!("{count} objects"));
}

#[test]
fn an_old_data_directory_opens() {
    for fixture in fixtures() {
        opens_and_serves("data directory", &fixture, data_dir(&fixture, &[]), None);
    }
}

#[test]
fn a_migration_keeps_every_revision_and_one_that_is_cut_short_is_made_again() {
    let fixture = Path::new(FIXTURES).join("format-1");
    let data_dir = data_dir(&fixture, &[]);
    let (file, original) = (data_dir.join("store.redb"), fs::read(fixture.join("data/store.redb")).unwrap());
    // The new file outgrows this limit, which ends the process.
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -c 0 -f 64 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_flotilla")]);
    let output = limited.args(["serve", "--listen=127.0.0.1:0", "--data-dir"]).arg(&data_dir).output().unwrap();
    assert!(!output.status.success() && fs::read(&file).unwrap() == original, "{output:?}");

    let versioned = |object: &Value| ["uid", "resourceVersion"].map(|field| object["metadata"][field].to_string());
    let expected = BTreeSet::from_iter(lines(&fixture.join("objects.jsonl")).iter().map(versioned));
    for _ in ["migrated", "opened again"] {
        let store = block_on(Store::open(&Options { data_dir: data_dir.clone(), ..Options::default() })).unwrap();
        let (_, collections) = store.cache().everything();
        let stored = collections.iter().flat_map(|all| all.range(None, None));
        assert_eq!(BTreeSet::from_iter(stored.map(|it| versioned(&it.value()))), expected);
        block_on(store.close());
        assert!(fs::read(&file).unwrap() != original);
    }
    let files = fs::read_dir(&data_dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(Vec::from_iter(files.filter(|name| name.contains("redb"))), ["store.redb"]);
}

#[test]
fn old_data_in_etcd_opens() {
    for fixture in fixtures() {
        let (etcd, data_dir) = load_dump(&fixture, &lines(&fixture.join("etcd.jsonl")));
        opens_and_serves("etcd", &fixture, data_dir, Some(&etcd));
    }
}

#[test]
fn an_old_backup_is_restored() {
    for fixture in fixtures() {
        let (backup, data_dir) = (fixture.join("hub.backup"), data_dir(&fixture, &["store.redb", "store.id"]));
        flotilla(&["restore", backup.to_str().unwrap(), "--data-dir", data_dir.to_str().unwrap()]).ok();
        opens_and_serves("backup", &fixture, data_dir, None);
    }
}

#[test]
fn a_skipped_record_is_caught() {
    let fixture = &fixtures()[0];
    let mut pairs = lines(&fixture.join("etcd.jsonl"));
    pairs.pop();
    let (etcd, data_dir) = load_dump(fixture, &pairs);
    assert!(is_whole(fixture, &data_dir, Some(&etcd)).unwrap_err().contains("the store holds None"));
}
