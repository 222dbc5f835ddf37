//! One reply or event of one member, and how its items are made to fit among those of the others.

use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::item::{self, Item};
use super::{Form, Missing, SOURCE, Search, Source};

#[derive(Debug, Default)]
pub(super) struct Page {
    /// Each is marked with its cluster.
    pub items: Vec<Item>,
    /// The member's own columns, for rows.
    pub columns: Vec<Value>,
    pub version: String,
    /// Empty on the last page.
    pub next: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    metadata: Option<&'a RawValue>,
    column_definitions: Option<&'a RawValue>,
    items: Option<&'a RawValue>,
    rows: Option<&'a RawValue>,
}

impl Search {
    /// The object that the search names, if the source has it.
    pub async fn one(&self, source: &Source) -> Result<Option<Value>, Missing> {
        match self.page(source, 1, "", "").await {
            Ok(page) => Ok(page.items.first().map(Item::value)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(Missing::new(source, error)),
        }
    }

    /// The page that `token` names. Without one it is the first, as of `version` if that is given.
    pub(super) async fn page(
        &self,
        source: &Source,
        mut limit: usize,
        token: &str,
        version: &str,
    ) -> Result<Page, ApiError> {
        if !self.name.is_empty() {
            return self.unpack(source, &self.read(source, &[]).await?, false);
        }
        let version = if token.is_empty() { version } else { "" };
        let exact = if version.is_empty() { "" } else { "Exact" };
        loop {
            let most = limit.to_string();
            let paging =
                [("limit", &*most), ("continue", token), ("resourceVersion", version), ("resourceVersionMatch", exact)];
            match self.read(source, &paging).await {
                // Large objects, such as Helm's Secrets, fit in a shorter page.
                Err(error) if error.code == 413 && limit > 1 => limit = limit.div_ceil(8),
                body => return self.unpack(source, &body?, true),
            }
        }
    }

    pub(super) fn unpack(&self, source: &Source, text: &[u8], is_list: bool) -> Result<Page, ApiError> {
        let reply: Reply = item::outline(text)?;
        let parse = |field: Option<&RawValue>| item::parse(field.map_or("null", RawValue::get).as_bytes());
        let metadata = parse(reply.metadata)?;
        let [version, next] = ["resourceVersion", "continue"].map(|key| metadata.text(&[key]).to_owned());
        let wants_rows = matches!(self.form, Form::Row(_));
        let is_table = wants_rows && parse(reply.kind)? == "Table";
        let columns = match is_table {
            true => parse(reply.column_definitions)?.items(&[]).to_vec(),
            // An aggregated server need not make tables.
            false => Vec::from_iter(wants_rows.then(|| json!({"name": "Name", "type": "string", "format": "name"}))),
        };
        let texts = match (is_table, is_list) {
            (true, _) => item::split(reply.rows)?,
            (false, true) => item::split(reply.items)?,
            (false, false) => vec![text],
        };
        let items = texts.into_iter().map(|text| {
            let mut item = item::parse(text)?;
            if wants_rows && !is_table {
                item = json!({"cells": [item.name()], "object": item});
            }
            self.mark(source, &mut item);
            Ok(Item::new(&item))
        });
        Ok(Page { items: items.collect::<Result<_, ApiError>>()?, columns, version, next })
    }

    fn mark(&self, source: &Source, item: &mut Value) {
        let Some(object) = self.form.object_in(item) else { return };
        object.set(&["metadata", "annotations", SOURCE], source.cluster.as_str());
        // The items of a built-in kind's list do not say what they are.
        if object["kind"].is_null() {
            object.set(&["apiVersion"], self.api_version.as_str());
            object.set(&["kind"], self.kind.as_str());
        }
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
    pub fn fitted(self, cluster: &str, shared: &mut Vec<Value>) -> Vec<Item> {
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
        for item in &mut items {
            let mut row = item.value();
            let cells = places.iter().map(|place| place.map_or(Value::Null, |index| row["cells"][index].clone()));
            let cells = Vec::from_iter(cells.chain([cluster.into()]));
            row.set(&["cells"], cells);
            *item = Item::new(&row);
        }
        items
    }
}
