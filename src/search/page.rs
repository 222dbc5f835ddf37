//! One reply or event of one member, and how its items are made to fit among those of the others.

use serde_json::{Value, json};

use super::{Form, SOURCE, Search, Source};
use crate::api::error::ApiError;
use crate::api::json::Json;

#[derive(Debug, Default)]
pub(super) struct Page {
    /// Each is marked with its cluster.
    pub items: Vec<Value>,
    /// The member's own columns, for rows.
    pub columns: Vec<Value>,
    pub version: String,
    /// Empty on the last page.
    pub next: String,
}

impl Search {
    /// The page that `token` names. Without one it is the first, as of `version` if that is given.
    pub(super) async fn page(
        &self,
        source: &Source,
        limit: usize,
        token: &str,
        version: &str,
    ) -> Result<Page, ApiError> {
        let (limit, version) = (limit.to_string(), if token.is_empty() { version } else { "" });
        let exact = if version.is_empty() { "" } else { "Exact" };
        let paging =
            [("limit", &*limit), ("continue", token), ("resourceVersion", version), ("resourceVersionMatch", exact)];
        let is_list = self.name.is_empty();
        let body = self.read(source, if is_list { &paging[..] } else { &[] }).await?;
        Ok(self.unpack(source, parse(&body)?, is_list))
    }

    pub(super) fn unpack(&self, source: &Source, mut reply: Value, is_list: bool) -> Page {
        let [version, next] = ["resourceVersion", "continue"].map(|key| reply.text(&["metadata", key]).to_owned());
        let is_table = matches!(self.form, Form::Row(_)) && reply["kind"] == "Table";
        let mut columns = take_list(&mut reply, "columnDefinitions", is_table);
        let mut items = take_list(&mut reply, if is_table { "rows" } else { "items" }, is_table || is_list);
        if !is_table && !is_list {
            items.push(reply);
        }
        if matches!(self.form, Form::Row(_)) && !is_table {
            // An aggregated server need not make tables.
            columns = vec![json!({"name": "Name", "type": "string", "format": "name"})];
            items = items.into_iter().map(|object| json!({"cells": [object.name()], "object": object})).collect();
        }
        for object in items.iter_mut().filter_map(|item| self.form.object_in(item)) {
            object.set(&["metadata", "annotations", SOURCE], source.cluster.as_str());
            // The items of a built-in kind's list do not say what they are.
            if object["kind"].is_null() {
                object.set(&["apiVersion"], self.api_version.as_str());
                object.set(&["kind"], self.kind.as_str());
            }
        }
        Page { items, columns, version, next }
    }
}

impl Form {
    /// A row has no object if the client asked for none.
    pub fn object_in(self, item: &mut Value) -> Option<&mut Value> {
        let object = if matches!(self, Self::Row(_)) { item.get_mut("object")? } else { item };
        object.is_object().then_some(object)
    }
}

impl Page {
    /// Takes the items. Rows are put in the order of `shared`, since members of different versions have different
    /// columns. The first page that has columns sets them.
    pub fn fitted(self, cluster: &str, shared: &mut Vec<Value>) -> Vec<Value> {
        let Self { mut items, columns, .. } = self;
        if columns.is_empty() {
            return items;
        }
        if shared.is_empty() {
            shared.clone_from(&columns);
            shared.push(json!({"name": "Cluster", "type": "string", "format": "", "description": "", "priority": 0}));
        }
        let wanted = &shared[..shared.len() - 1];
        let place = |(index, column): (usize, &Value)| {
            let is_it = |theirs: &Value| theirs["name"] == column["name"];
            // A name may be there twice, so the same place is tried first.
            columns.get(index).is_some_and(is_it).then_some(index).or_else(|| columns.iter().position(is_it))
        };
        let places = Vec::from_iter(wanted.iter().enumerate().map(place));
        for row in &mut items {
            let cells = places.iter().map(|place| place.map_or(Value::Null, |index| row["cells"][index].clone()));
            let cells = Vec::from_iter(cells.chain([cluster.into()]));
            row.set(&["cells"], cells);
        }
        items
    }
}

/// Its error quotes nothing, since the text may be a Secret.
pub(super) fn parse(text: &[u8]) -> Result<Value, ApiError> {
    let object = serde_json::from_slice(text).ok().filter(Value::is_object);
    object.ok_or_else(|| ApiError::new(502, "BadGateway", "its reply is not a JSON object"))
}

fn take_list(reply: &mut Value, field: &str, is_there: bool) -> Vec<Value> {
    match is_there.then(|| reply.unset(&[field])).flatten() {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}
