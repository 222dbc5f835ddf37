//! Reads many objects of one kind with a list, where one request for each would take far longer.

use std::collections::HashMap;

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_client::{Client, escape};
use serde_json::{Value, json};

const PAGE: usize = 500;
/// Up to this many objects of a kind are cheaper to ask for by name.
const FEW: usize = 16;

/// By the path of a collection, its objects by name.
#[derive(Default)]
pub struct Lists(HashMap<String, HashMap<String, Value>>);

impl Lists {
    /// Lists the collections that many of `wanted` are in. Each comes with the path of its collection.
    pub async fn read<'a>(client: &Client, wanted: impl IntoIterator<Item = (String, &'a Value)>) -> Self {
        let mut counts = HashMap::new();
        for (collection, like) in wanted {
            counts.entry(collection).or_insert((0, like)).0 += 1;
        }
        let mut lists = HashMap::new();
        for (collection, (_, like)) in counts.into_iter().filter(|(_, (count, _))| *count > FEW) {
            // Someone who may not list may still get. Any other failure shows there too, with the object's name.
            if let Ok(objects) = list(client, &collection, like.text(&["apiVersion"]), like.text(&["kind"])).await {
                lists.insert(collection, objects.into_iter().map(|object| (object.name().into(), object)).collect());
            }
        }
        Self(lists)
    }

    /// Asks the server, unless the collection was listed.
    pub async fn find(&self, client: &Client, collection: &str, name: &str) -> Result<Option<Value>, ApiError> {
        match self.0.get(collection) {
            Some(objects) => Ok(objects.get(name).cloned()),
            None => client.find(&format!("{collection}/{}", escape(name))).await,
        }
    }
}

/// The items of a list lack their kind, so each gets it.
pub async fn list(client: &Client, collection: &str, api_version: &str, kind: &str) -> Result<Vec<Value>, ApiError> {
    let head = json!({"apiVersion": api_version, "kind": kind});
    let (mut objects, mut next) = (Vec::new(), String::new());
    loop {
        let mut page = client.get(&format!("{collection}?limit={PAGE}&continue={}", escape(&next))).await?;
        for item in page.items_mut(&["items"]) {
            json_patch::merge(item, &head);
            objects.push(item.take());
        }
        next = page.text(&["metadata", "continue"]).into();
        if next.is_empty() {
            return Ok(objects);
        }
    }
}
