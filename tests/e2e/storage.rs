//! `flotilla serve` and its data: crashes, damage, mixed-up stores, mTLS to etcd, and encryption at rest.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Api, Backend, Etcd, Hub, JSON, Pki, Process, eventually, on_both_stores, path_of, scratch};

on_both_stores!(
    acknowledged_writes_survive_kill_9,
    a_second_process_on_the_directory_is_refused,
    a_missing_or_wrong_key_is_refused_and_a_rotated_one_works,
);

pub const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PASSWORD: &str = "correct horse battery staple!!";

pub fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}, "data": {"k": name}})
}

pub fn secret() -> Value {
    let data = json!({"password": BASE64.encode(PASSWORD)});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db", "namespace": "default"}, "data": data})
}

/// Whether the password of `secret()` can be read in these bytes.
pub fn reveals_the_secret(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains(&BASE64.encode(PASSWORD))
}

/// Every file under a directory, with its content.
pub fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let read =
        |path: PathBuf| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    fs::read_dir(directory).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

#[track_caller]
fn assert_refused_unchanged(hub: &Hub, cause: &str) {
    let before = files(&hub.data_dir);
    let error = hub.refused_start();
    assert!(error.contains(cause) && !error.contains("panicked"), "{error}");
    assert!(files(&hub.data_dir) == before, "the data directory was changed");
}

fn key_file(keys: &[(&str, &str, u8)]) -> String {
    let provider = |(mode, name, byte): &(&str, &str, u8)| {
        format!("  - {mode}: {{keys: [{{name: {name}, secret: '{}'}}]}}\n", BASE64.encode([*byte; 32]))
    };
    let providers: String = keys.iter().map(provider).collect();
    format!("kind: EncryptionConfig\napiVersion: v1\nresources:\n- resources: [secrets]\n  providers:\n{providers}")
}

fn acknowledged_writes_survive_kill_9(backend: Backend) {
    let mut hub = Hub::start_with(backend, &[]);
    let acknowledged = Mutex::new(Vec::new());
    let write_until_it_dies = |api: &Api, stem: String| {
        for number in 0.. {
            let reply = api.send("POST", MAPS, JSON, config_map(&format!("{stem}-{number}")).to_string());
            if reply.code == 0 {
                return;
            }
            acknowledged.lock().push(reply.ok());
        }
    };
    for round in 1..=3 {
        let api = Api::clone(&hub);
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let api = &api;
                scope.spawn(move || write_until_it_dies(api, format!("r{round}-w{writer}")));
            }
            let target = acknowledged.lock().len() + 40;
            eventually("writes flow", || acknowledged.lock().len() > target);
            hub.process.kill();
        });
        hub.restart();
        let list = hub.get(MAPS).unwrap();
        let stored: Vec<_> = list["items"].as_array().unwrap().iter().map(|map| &map["metadata"]).collect();
        for map in acknowledged.lock().iter() {
            assert!(stored.contains(&&map["metadata"]), "lost in round {round}: {map}");
        }
    }
    let mut versions: Vec<_> =
        acknowledged.lock().iter().map(|map| map["metadata"]["resourceVersion"].to_string()).collect();
    versions.sort();
    assert!(versions.is_sorted_by(|a, b| a < b), "a resource version was given out twice");
}

fn a_second_process_on_the_directory_is_refused(backend: Backend) {
    let hub = Hub::start_with(backend, &[]);
    let kubeconfig = fs::read(&hub.kubeconfig).unwrap();
    assert!(hub.refused_start().contains("in use by another flotilla process"));
    assert!(fs::read(&hub.kubeconfig).unwrap() == kubeconfig);
    hub.create(&config_map("still-served"));
}

#[test]
fn a_damaged_or_vanished_database_is_refused_and_left_as_it_is() {
    let mut hub = Hub::start();
    let map = hub.create(&config_map("needle-in-the-file"));
    let path = hub.data_dir.join("store.redb");
    assert!(hub.process.terminate().success());
    let sound = fs::read(&path).unwrap();
    let mut flipped = sound.clone();
    for at in (0..sound.len()).filter(|at| sound[*at..].starts_with(b"needle-in")) {
        flipped[at] ^= 1;
    }
    for damaged in [flipped, sound[..sound.len() / 2].to_vec(), Vec::new(), vec![b'x'; 9000]] {
        fs::write(&path, damaged).unwrap();
        assert_refused_unchanged(&hub, "store.redb is damaged");
    }
    fs::remove_file(&path).unwrap();
    assert_refused_unchanged(&hub, "has lost its database");
    fs::write(&path, sound).unwrap();
    hub.restart();
    assert_eq!(hub.get(&path_of(&map)), Some(map));
}

#[test]
fn a_directory_never_starts_empty_on_the_other_store() {
    let (mut embedded, mut on_etcd) = (Hub::start(), Hub::start_with(Backend::Etcd, &[]));
    embedded.process.kill();
    on_etcd.process.kill();
    std::mem::swap(&mut embedded.flags, &mut on_etcd.flags);
    assert_refused_unchanged(&embedded, "was used with the embedded store");
    assert_refused_unchanged(&on_etcd, "was used with etcd");
}

#[test]
fn a_hub_that_starts_before_its_etcd_waits_for_it() {
    let mut etcd = Etcd::start(&[]);
    etcd.process.kill();
    let data_dir = scratch("hub").join("data");
    let flags = [format!("--data-dir={}", data_dir.display()), format!("--etcd-servers={}", etcd.url)];
    let mut hub =
        Process::start(env!("CARGO_BIN_EXE_flotilla"), ["serve", "--listen=127.0.0.1:0", &flags[0], &flags[1]]);
    hub.wait_until(|hub| hub.log().contains("for etcd to start"));
    etcd.restart();
    hub.wait_until(|hub| hub.log().contains("export KUBECONFIG="));
    assert!(Api::new(&data_dir.join("admin.kubeconfig")).is_ready());
}

#[test]
fn etcd_is_reached_over_mtls_with_credentials_that_can_be_replaced_while_serving() {
    let (pki, foreign) = (Pki::generate(), Pki::generate());
    let mut etcd = Etcd::with_mtls(&pki);
    let flags = |ca: &Pki, client: &Pki| {
        let flags = ["--etcd-servers", &etcd.url, "--etcd-cafile", &ca.ca];
        Vec::from_iter(
            flags.into_iter().chain(["--etcd-certfile", &client.cert, "--etcd-keyfile", &client.key]).map(String::from),
        )
    };
    let (right, wrong) =
        (flags(&pki, &pki), [flags(&foreign, &pki), flags(&pki, &foreign), flags(&pki, &pki)[..4].to_vec()]);
    let mut hub = Hub::start_in(scratch("hub").join("data"), right);
    let map = hub.create(&config_map("a"));

    let renewed = Pki::generate();
    for (new, old) in [(&renewed.ca, &pki.ca), (&renewed.cert, &pki.cert), (&renewed.key, &pki.key)] {
        fs::copy(new, old).unwrap();
    }
    etcd.restart();
    eventually("the hub is back", || hub.is_ready());
    assert_eq!(hub.get(&path_of(&map)), Some(map));

    hub.process.kill();
    for flags in wrong {
        hub.flags = flags;
        assert_refused_unchanged(&hub, "cannot reach etcd: check");
    }
}

#[test]
fn secrets_and_the_works_that_carry_them_are_encrypted_by_default() {
    let etcd = Etcd::start(&[]);
    let work = json!({
        "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work", "metadata": {"name": "db", "namespace": "default"},
        "spec": {"workload": {"manifests": [secret()]}},
    });
    let hubs = [Hub::start(), Hub::start_with(Backend::Embedded, &["--etcd-servers", &etcd.url])];
    for hub in &hubs {
        for object in [&secret(), &work, &config_map("in-the-clear")] {
            assert_eq!(reveals_the_secret(hub.create(object).to_string().as_bytes()), object["kind"] != "ConfigMap");
        }
    }
    let dump = etcd.etcdctl(&["get", "--prefix", "/flotilla/"]).ok();
    for stored in [&fs::read(hubs[0].data_dir.join("store.redb")).unwrap(), dump.as_bytes()] {
        assert!(String::from_utf8_lossy(stored).contains(r#""k":"in-the-clear""#) && !reveals_the_secret(stored));
    }
}

fn a_missing_or_wrong_key_is_refused_and_a_rotated_one_works(backend: Backend) {
    let mut hub = Hub::start_with(backend, &[]);
    let created = hub.create(&secret());
    hub.process.kill();
    let own = hub.data_dir.join("encryption.yaml");
    let original = fs::read(&own).unwrap();
    fs::remove_file(&own).unwrap();
    assert_refused_unchanged(&hub, "encryption.yaml is missing");
    fs::write(&own, key_file(&[("aesgcm", "key1", 1)])).unwrap();
    assert_refused_unchanged(&hub, "does not decrypt secrets/default/db");
    fs::write(&own, original).unwrap();

    // From the generated key to a file of the user's, and then to a new key in that file.
    let config = scratch("keys").join("keys.yaml");
    hub.flags.push(format!("--encryption-provider-config={}", config.display()));
    for keys in [&[("aescbc", "a", 1)][..], &[("aesgcm", "b", 2), ("aescbc", "a", 1)], &[("aesgcm", "b", 2)]] {
        fs::write(&config, key_file(keys)).unwrap();
        hub.restart();
        assert_eq!(hub.get(&path_of(&created)).unwrap()["data"], created["data"]);
        fs::remove_file(&own).ok();
    }
    hub.process.kill();
    fs::write(&config, key_file(&[("aescbc", "a", 1)])).unwrap();
    assert_refused_unchanged(&hub, r#"encrypted with the aesgcm key "b""#);
}
