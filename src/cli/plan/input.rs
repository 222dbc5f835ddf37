//! Reads the files of a plan, and has the hub say in a dry run what each object would become.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::api::json::Json;
use crate::api::resource::Resource;
use crate::api::{codec, defaults, schema};
use crate::client::{APPLY_PATCH, Client, MERGE_PATCH, collection_path, escape, object_path};

const MAX_FILE_BYTES: u64 = 64 << 20;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The objects in some files, in order, each with the name of its file. A directory stands for its manifests.
pub fn read(paths: &[PathBuf]) -> Result<Vec<(String, Value)>> {
    let mut objects = Vec::new();
    for path in paths {
        for file in files(path).with_context(|| format!("cannot read {}", path.display()))? {
            let name = if file == Path::new("-") { "standard input".into() } else { file.display().to_string() };
            for (index, object) in
                documents(&file).with_context(|| format!("cannot read {name}"))?.into_iter().enumerate()
            {
                let is_named = [&["apiVersion"][..], &["kind"], &["metadata", "name"]]
                    .iter()
                    .all(|path| !object.text(path).is_empty());
                ensure!(is_named, "{name}: object {} needs an apiVersion, a kind and a metadata.name", index + 1);
                objects.push((name.clone(), object));
            }
        }
    }
    ensure!(!objects.is_empty(), "the files hold no objects");
    Ok(objects)
}

fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    Ok(files)
}

fn documents(file: &Path) -> Result<Vec<Value>> {
    let source: Box<dyn Read> =
        if file == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over {} MiB: split it", MAX_FILE_BYTES >> 20);
    let flatten = |document: Value| match document["items"].as_array() {
        Some(items) if document.text(&["kind"]).ends_with("List") => items.clone(),
        _ => vec![document],
    };
    Ok(codec::yaml_documents(&bytes)?.into_iter().flat_map(flatten).collect())
}

/// What `kubectl apply` would make of `object`, which has its namespace set. The hub stores nothing.
pub async fn dry_run(client: &Client, resource: &Resource, mut object: Value, live: Option<&Value>) -> Result<Value> {
    const DRY: &str = "dryRun=All&fieldValidation=Strict";
    let (api_version, plural, namespace) = (&resource.api_version, &resource.plural, object.namespace());
    let Some(live) = live else {
        return Ok(client
            .create(&format!("{}?{DRY}", collection_path(api_version, plural, namespace)), &object)
            .await?);
    };
    let path = format!("{}?{DRY}", object_path(api_version, plural, namespace, object.name()));
    // What the last apply set and this one leaves out is removed. Where that is recorded depends on how it was done.
    let applier = live
        .items(&["metadata", "managedFields"])
        .iter()
        .find(|entry| entry["operation"] == "Apply" && entry["subresource"].is_null());
    if let Some(applier) = applier {
        let path = format!("{path}&force=true&fieldManager={}", escape(applier.text(&["manager"])));
        return Ok(client.patch(&path, APPLY_PATCH, &object).await?);
    }
    let last = live.annotation(LAST_APPLIED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    null_dropped(&mut object, &last);
    Ok(client.patch(&path, MERGE_PATCH, &object).await?)
}

/// For an object whose namespace does not exist yet, which the hub would refuse.
pub fn defaulted(resource: &Resource, mut object: Value) -> Result<Value> {
    schema::normalize(resource.schema(), &mut object)?;
    defaults::apply(resource, &mut object);
    Ok(object)
}

/// Makes a merge patch remove the fields that `last` had and it has not.
fn null_dropped(patch: &mut Value, last: &Value) {
    let (Some(fields), Some(earlier)) = (patch.as_object_mut(), last.as_object()) else { return };
    for (key, earlier) in earlier {
        // Others add labels and annotations too, so only the entries that were applied go.
        let is_shared = matches!(key.as_str(), "labels" | "annotations");
        let dropped = if is_shared { Value::Object(Default::default()) } else { Value::Null };
        null_dropped(fields.entry(key).or_insert(dropped), earlier);
    }
}
