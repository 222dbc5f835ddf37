//! The same requests go to a hub and to a real kube-apiserver, and the replies must agree: codes, reasons, the paths
//! of faulty fields, whole objects with their `managedFields`, and whether a write made a new version.
//!
//! The requests are random but seeded. `FLOTILLA_TEST_SEED` picks other ones, and `FLOTILLA_TEST_EFFORT=10` sends ten
//! times as many, which is enough to try every mistake.

mod edits;
mod pair;
mod scripted;

use flotilla_api::json::Json;
use rand::prelude::*;
use serde_json::{Value, json};

use self::pair::Pair;
use crate::harness::{APPLY, JSON, JSON_PATCH, MERGE, STRATEGIC, collection_of, path_of};

fn setting(name: &str) -> u32 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap())
}

fn seeded() -> (StdRng, u32) {
    (StdRng::seed_from_u64(setting("FLOTILLA_TEST_SEED").into()), setting("FLOTILLA_TEST_EFFORT"))
}

#[test]
fn every_kind_is_stored_listed_printed_and_deleted_alike() {
    let pair = Pair::start("kinds");
    let machinery: Vec<Value> =
        serde_saphyr::from_str(&include_str!("machinery.yaml").replace("$NS", pair.namespace)).unwrap();
    for sample in pair.samples().into_iter().chain(machinery) {
        let (collection, path) = (collection_of(&sample), path_of(&sample));
        pair.send("POST", &collection, JSON, &sample);
        pair.send("POST", &collection, JSON, &sample);
        pair.send("GET", &path, JSON, &Value::Null);
        pair.get_as(&path, "Table");
        if let Some(status) = sample.get("status") {
            pair.send("PATCH", &format!("{path}/status"), MERGE, &json!({"status": status}));
            pair.get_as(&path, "Table");
        }
        let listed = format!("{collection}?fieldSelector=metadata.name%3D{}", sample.name());
        pair.send("GET", &listed, JSON, &Value::Null);
        pair.get_as(&listed, "PartialObjectMetadataList");
        pair.send("PUT", &path, JSON, &sample);
        let deletion = format!("{path}?propagationPolicy=Background");
        if sample["kind"] == "Pod" {
            // The replies differ: a hub has no grace period to record.
            pair.servers.iter().for_each(|server| drop(server.delete(&deletion)));
        } else {
            pair.send("DELETE", &deletion, JSON, &Value::Null);
        }
        // An empty namespace goes at once on the hub, and never on a server with no controllers.
        if sample["kind"] != "Namespace" {
            pair.send("GET", &path, JSON, &Value::Null);
        }
    }
    pair.finish();
}

#[test]
fn each_mistake_is_judged_alike_in_a_new_object_and_in_an_update() {
    let (pair, (mut random, effort)) = (Pair::start("mistakes"), seeded());
    for mut sample in pair.samples() {
        sample.unset(&["status"]);
        let mut all: Vec<_> = edits::pointers(&sample).iter().flat_map(|path| edits::mistakes(&sample, path)).collect();
        all.retain(|_| random.random_ratio(effort.min(10), 10));
        let (collection, path) = (collection_of(&sample), path_of(&sample));
        for mistake in &all {
            let (dry_run, body) = (format!("{collection}?dryRun=All"), edits::patched(&sample, mistake).to_string());
            pair.exchange(&format!("POST {path} {mistake}"), |server| server.send("POST", &dry_run, JSON, &*body));
        }
        pair.send("POST", &collection, JSON, &sample);
        for mistake in &all {
            pair.replace(&mistake.to_string(), &format!("{path}?dryRun=All"), &edits::patched(&sample, mistake));
        }
    }
    pair.finish();
}

#[test]
fn random_patches_and_applies_by_several_managers_end_alike() {
    let (mut pair, (mut random, effort)) = (Pair::start("writes"), seeded());
    pair.has_many_faults = true;
    for round in 0..effort {
        // A hub puts back a Namespace's `spec.finalizers` before it records owners, and Kubernetes after.
        for mut sample in pair.samples().into_iter().filter(|sample| sample["kind"] != "Namespace") {
            sample.set(&["metadata", "name"], format!("{}-{round}", sample.name()));
            let steps = if sample["kind"] == "Deployment" { 100 } else { 12 };
            let created = match random.random() {
                true => pair.send("POST", &format!("{}?fieldManager=a", collection_of(&sample)), JSON, &sample),
                false => pair.send("PATCH", &format!("{}?fieldManager=a", path_of(&sample)), APPLY, &sample),
            };
            // After one difference, the two objects may differ for good.
            created.and_then(|_| (0..steps).try_for_each(|_| random_write(&pair, &sample, &mut random).map(drop)));
        }
    }
    pair.finish();
}

fn random_write(pair: &Pair, sample: &Value, random: &mut StdRng) -> Option<Value> {
    let subresource = if sample.get("status").is_some() && random.random_ratio(1, 6) { "/status" } else { "" };
    let path = format!("{}{subresource}?fieldManager={}", path_of(sample), ["a", "b", "c"].choose(random).unwrap());
    let forced = format!("{path}&force={}", random.random_ratio(1, 2));
    let mut content = sample.clone();
    for field in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
        content.unset(field);
    }
    if !subresource.is_empty() {
        content = json!({"status": sample["status"]});
    }
    if edits::pointers(&content).is_empty() {
        return None;
    }
    let (edit, mut part) = (edits::edit(&content, random), edits::part(&content, random));
    let whole = if edit["path"] == "/metadata" { sample.clone() } else { edits::patched(sample, &edit) };
    match random.random_range(0..9) {
        0 if subresource.is_empty() => pair.replace(&edit.to_string(), &path, &whole),
        1 => pair.send("PATCH", &path, JSON_PATCH, &json!([edit])),
        2 => {
            edits::add_nulls(&mut part, random);
            pair.send("PATCH", &path, MERGE, &part)
        }
        3 | 4 => {
            edits::add_nulls(&mut part, random);
            edits::add_directives(&mut part, sample, random);
            pair.send("PATCH", &path, STRATEGIC, &part)
        }
        5 | 6 if subresource.is_empty() => pair.send("PATCH", &forced, APPLY, &whole),
        _ => {
            for field in [&["apiVersion"][..], &["kind"], &["metadata", "name"]] {
                part.set(field, sample.at(field).clone());
            }
            pair.send("PATCH", &forced, APPLY, &part)
        }
    }
}

#[test]
fn a_hub_serves_every_kind_that_kubernetes_stores() {
    let pair = Pair::start("served");
    let [ours, real] =
        pair.servers.each_ref().map(|server| server.kubectl(&["api-resources", "--verbs=patch", "-o", "name"]).ok());
    let missing = Vec::from_iter(real.lines().filter(|kind| !ours.lines().any(|served| served == *kind)));
    assert_eq!(missing, [""; 0]);
}
