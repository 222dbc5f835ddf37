//! Interpreter webhooks: which questions each one takes, and the exchange of a ResourceInterpreterContext.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::extension::endpoint::Endpoint;
use flotilla_api::json::Json;
use flotilla_api::patch;
use flotilla_api::resource::group_and_version;
use flotilla_client::webhook::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::question::{Answer, Operation, Question};

/// How webhooks are reached.
pub struct Transport {
    pub client: Client,
    pub locate: Box<Locate>,
}

/// Where an endpoint's Service leads. `None` leaves its name to DNS.
type Locate = dyn Fn(&Endpoint) -> Option<String> + Send + Sync;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Webhook {
    pub name: String,
    client_config: Endpoint,
    rules: Vec<Rule>,
    timeout_seconds: Option<u64>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    kinds: Vec<String>,
}

impl Webhook {
    pub fn takes(&self, operation: Operation, object: &Value) -> bool {
        let (group, version) = group_and_version(object.text(&["apiVersion"]));
        let lists = |patterns: &[String], name: &str| patterns.iter().any(|pattern| pattern == "*" || pattern == name);
        self.rules.iter().any(|rule| {
            lists(&rule.kinds, object.text(&["kind"]))
                && lists(&rule.api_groups, group)
                && lists(&rule.api_versions, version)
                && lists(&rule.operations, &format!("{operation:?}"))
        })
    }

    /// `*` stands for all.
    pub fn kinds(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| &rule.kinds)
    }

    pub async fn answer(&self, transport: &Transport, question: &Question<'_>) -> Result<Answer, String> {
        let (object, uid) = (question.object, uuid::Uuid::new_v4().to_string());
        let (group, version) = group_and_version(object.text(&["apiVersion"]));
        let mut request = json!(question);
        request.set(&["uid"], uid.as_str());
        request.set(&["kind"], json!({"group": group, "version": version, "kind": object["kind"]}));
        request.set(&["name"], object.name());
        request.set(&["namespace"], object["metadata"]["namespace"].clone());
        let body = json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterContext", "request": request});
        let limit = Duration::from_secs(self.timeout_seconds.unwrap_or(10));
        let address = (transport.locate)(&self.client_config);
        let response = &transport.client.post(address, &self.client_config, &body, limit).await?["response"];
        if response["uid"] != uid {
            return Err("its reply lacks a response with the request's uid".into());
        }
        if response["successful"] != true {
            return Err(format!("it refused: {}", response.text(&["status", "message"])));
        }
        let mut answer =
            Answer::deserialize(response).map_err(|error| format!("its response is malformed: {error}"))?;
        if matches!(question.operation, Operation::ReviseReplica | Operation::Retain | Operation::AggregateStatus) {
            answer.object = patched(object.clone(), response)?;
        }
        Ok(answer)
    }
}

fn patched(mut object: Value, response: &Value) -> Result<Value, String> {
    match (response.text(&["patch"]), response.text(&["patchType"])) {
        ("", _) => {}
        (encoded, "JSONPatch") => {
            let decoded =
                BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
            let operations = decoded.ok_or("its patch is not JSON in base64")?;
            // Go writes an empty list as null.
            if !operations.is_null() {
                patch::run_operations(&mut object, &operations).map_err(|error| error.message)?;
            }
        }
        _ => return Err("its patchType must be JSONPatch".into()),
    }
    Ok(object)
}
