//! Has the hub say in a dry run what each object of a plan would become.

use anyhow::Result;
use flotilla_api::json::Json;
use flotilla_api::resource::Resource;
use flotilla_api::{defaults, schema};
use flotilla_client::{APPLY_PATCH, Client, MERGE_PATCH, collection_path, escape, object_path};
use serde_json::Value;

use crate::neat::LAST_APPLIED;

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
