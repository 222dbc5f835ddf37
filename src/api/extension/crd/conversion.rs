//! What is said to a conversion webhook, and what of its answer is believed.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::extension::endpoint::{self, Endpoint};
use crate::json::Json;
use crate::selector::{is_label_key, is_label_value};

#[derive(Debug, Default, Deserialize)]
pub(super) struct Conversion {
    pub webhook: Option<ConversionWebhook>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConversionWebhook {
    pub client_config: Endpoint,
    conversion_review_versions: Vec<String>,
}

impl ConversionWebhook {
    /// The ConversionReview that asks for `objects` in another version.
    pub fn review(&self, objects: Vec<Value>, api_version: &str) -> Value {
        let mut review = json!({
            "apiVersion": format!("apiextensions.k8s.io/{}", endpoint::review_version(&self.conversion_review_versions)),
            "kind": "ConversionReview",
            "request": {"uid": uuid::Uuid::new_v4().to_string(), "desiredAPIVersion": api_version},
        });
        review["request"]["objects"] = objects.into();
        review
    }

    /// The converted objects. Of their metadata, a webhook may change only the labels and annotations.
    pub fn converted(review: &Value, mut reply: Value) -> Result<Vec<Value>, String> {
        let (request, response) = (&review["request"], &reply["response"]);
        if response["uid"] != request["uid"] {
            return Err("its response.uid is not the request's".into());
        }
        if response["result"]["status"] != "Success" {
            return Err(response["result"]["message"].as_str().unwrap_or("its result is not Success").into());
        }
        let (originals, converted) = (request.items(&["objects"]), reply.items_mut(&["response", "convertedObjects"]));
        if converted.len() != originals.len() {
            return Err(format!("it returned {} objects for {}", converted.len(), originals.len()));
        }
        let pairs = originals.iter().zip(converted.iter_mut().map(Value::take));
        pairs.map(|(original, converted)| restore(original, converted, &request["desiredAPIVersion"])).collect()
    }
}

fn restore(original: &Value, mut converted: Value, api_version: &Value) -> Result<Value, String> {
    let identity = |object: &Value| ["name", "namespace", "uid"].map(|key| object.text(&["metadata", key]).to_owned());
    if converted["apiVersion"] != *api_version || converted["kind"] != original["kind"] {
        return Err(format!("it did not return {} as a {} in {api_version}", original.name(), original["kind"]));
    }
    if identity(&converted) != identity(original) {
        return Err(format!("it changed the name, namespace or UID of {}", original.name()));
    }
    let mut metadata = original["metadata"].clone();
    for key in ["labels", "annotations"] {
        metadata.set(&[key], converted.unset(&["metadata", key]));
    }
    let mut labels = metadata["labels"].as_object().into_iter().flatten();
    if !labels.all(|(key, value)| is_label_key(key) && value.as_str().is_some_and(is_label_value)) {
        return Err(format!("it gave {} an invalid label", original.name()));
    }
    converted["metadata"] = metadata;
    Ok(converted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_may_relabel_an_object_but_not_swap_it_or_free_it() {
        let webhook = ConversionWebhook { client_config: Endpoint::default(), conversion_review_versions: Vec::new() };
        let widget = |version, metadata| json!({"apiVersion": version, "kind": "Widget", "metadata": metadata});
        let review = webhook.review(vec![widget("a.b/v1", json!({"name": "w", "finalizers": ["f"]}))], "a.b/v2");
        let answer = |objects: Value| {
            let response =
                json!({"uid": review["request"]["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
            ConversionWebhook::converted(&review, json!({"response": response}))
        };
        assert_eq!(
            answer(json!([widget("a.b/v2", json!({"name": "w", "labels": {"a": "b"}}))])),
            Ok(vec![widget("a.b/v2", json!({"name": "w", "labels": {"a": "b"}, "finalizers": ["f"]}))])
        );
        for wrong in [
            json!([]),
            json!([1]),
            json!([widget("a.b/v1", json!({"name": "w"}))]),
            json!([widget("a.b/v2", json!({"name": "x"}))]),
        ] {
            assert!(answer(wrong).is_err());
        }
    }
}
