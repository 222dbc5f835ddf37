//! Objects in the form that the client asked for: as they are, as a table, or as metadata only.
//!
//! Plain JSON is copied from the cache and never parsed. A list is written a chunk at a time, as the client reads.

use std::sync::Arc;

use flotilla_api::defaults::written::WRITTEN;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_api::resource::Resource;
use flotilla_api::well_known::ALLOCATED_NODE_PORTS;
use flotilla_api::{codec, table};
use flotilla_plan::bind::{DEFERRED, claim};
use flotilla_plan::scope;
use flotilla_store::registry::{Page, Target};
use futures::stream;
use http::StatusCode;
use http::header::USER_AGENT;
use serde_json::{Value, json};

use super::chunks::Chunks;
use crate::accept::{self, Accepted, Encoding, Form, META};
use crate::events::INITIAL_END;
use crate::pipeline::Request;
use crate::response::{self, JSON, Response, YAML};

const CHUNK_BYTES: usize = 64 * 1024;
/// To copy an object below this size is quicker than to share its pieces.
const SMALL_BYTES: usize = 8 * 1024;

pub struct View {
    resource: Arc<Resource>,
    pub encoding: Encoding,
    form: Form,
    /// What a table's row carries of its object.
    row_object: Option<Form>,
    /// OpenTofu and Terraform take each label and annotation that they did not write for a change to undo.
    hides_marks: bool,
}

impl View {
    pub fn of_object(request: &Request, target: &Target) -> Result<Self, ApiError> {
        Self::new(request, target, if target.subresource == "scale" { &[] } else { &[Form::Table, Form::Metadata] })
    }

    pub fn of_list(request: &Request, target: &Target) -> Result<Self, ApiError> {
        Self::new(request, target, &[Form::Table, Form::MetadataList])
    }

    pub fn of_watch(request: &Request, target: &Target) -> Result<Self, ApiError> {
        let view = Self::of_object(request, target)?;
        let refusal = || ApiError::new(406, "NotAcceptable", "a watch is served only as application/json");
        (view.encoding == Encoding::Json).then_some(view).ok_or_else(refusal)
    }

    fn new(request: &Request, target: &Target, offered: &[Form]) -> Result<Self, ApiError> {
        let Accepted { encoding, form } = Accepted::negotiate(&request.head.headers, offered)?;
        let row_object = accept::row_object(&request.query)?;
        let hides_marks = request.header(USER_AGENT).starts_with("HashiCorp/");
        Ok(Self { resource: target.resource.clone(), encoding, form, row_object, hides_marks })
    }

    pub fn is_table(&self) -> bool {
        self.form == Form::Table
    }

    pub fn object(&self, code: StatusCode, object: &Object) -> Response {
        if self.encoding == Encoding::Json
            && self.form == Form::Plain
            && object.revision != Revision(0)
            && !self.hides_marks
        {
            return match code {
                // Readers that stall must not each hold a copy.
                StatusCode::OK if object.size() > CHUNK_BYTES => response::in_pieces(JSON, object.json_pieces()),
                _ => response::whole(code, JSON, object.json()),
            };
        }
        response::document(code, self.encoding, &self.alone(object, true))
    }

    /// Appends the JSON of one object. In a watch, only the first table says what the columns are.
    pub(super) fn write_object(&self, out: &mut Chunks, object: &Object, with_columns: bool) {
        match self.form {
            Form::Plain => add_json(out, object),
            _ => out.add_text(&self.alone(object, with_columns).to_string()),
        }
    }

    pub fn bookmark(&self, version: String, ends_initial_events: bool) -> Value {
        let mut bookmark = match self.form {
            Form::Plain => json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind}),
            Form::Table => json!({"apiVersion": META, "kind": "Table", "rows": []}),
            _ => json!({"apiVersion": META, "kind": "PartialObjectMetadata"}),
        };
        bookmark.set(&["metadata", "resourceVersion"], version);
        bookmark.set(&["metadata", "annotations", INITIAL_END], ends_initial_events.then_some("true"));
        bookmark
    }

    pub fn list(self, Page { items, revision, continue_token, remaining }: Page) -> Response {
        let version = revision.to_string();
        self.items(
            items,
            json!({"resourceVersion": version, "continue": continue_token, "remainingItemCount": remaining}),
        )
    }

    pub fn items(self, items: Vec<Arc<Object>>, mut metadata: Value) -> Response {
        let (mut head, field) = match self.form {
            Form::Plain => {
                (json!({"apiVersion": self.resource.api_version, "kind": self.resource.list_kind()}), "items")
            }
            Form::Table => (self.table(true), "rows"),
            _ => (json!({"apiVersion": META, "kind": "PartialObjectMetadataList"}), "items"),
        };
        metadata.map_mut(&[]).retain(|_, value| !value.is_null());
        head.set(&["metadata"], metadata);
        if items.is_empty() {
            head.set(&[field], json!([]));
            return response::document(StatusCode::OK, self.encoding, &head);
        }
        let (content_type, opening) = match self.encoding {
            Encoding::Json => (JSON, response::list_opening(&head, field)),
            Encoding::Yaml => (YAML, format!("{}{field}:\n", codec::to_yaml(&head))),
        };
        let (mut chunks, mut items) = (Chunks::new(CHUNK_BYTES), items.into_iter());
        chunks.add_text(&opening);
        let next = move || {
            chunks.next(items.len().saturating_mul(CHUNK_BYTES), |out| self.write_item(out, &mut items).is_some())
        };
        response::streamed(content_type, stream::iter(std::iter::from_fn(next)))
    }

    /// Appends the next item if there is one, and the end of the list after the last.
    fn write_item(&self, out: &mut Chunks, items: &mut std::vec::IntoIter<Arc<Object>>) -> Option<()> {
        let object = items.next()?;
        match (self.encoding, self.form) {
            (Encoding::Json, Form::Plain) => add_json(out, &object),
            (Encoding::Json, _) => out.add_text(&self.item(&object).to_string()),
            // Sequences of one item each, written one after another, are one sequence.
            (Encoding::Yaml, _) => out.add_text(&codec::to_yaml(&json!([self.item(&object)]))),
        }
        if self.encoding == Encoding::Json {
            out.add_text(if items.len() == 0 { "]}" } else { "," });
        }
        Some(())
    }

    /// An object outside a list.
    fn alone(&self, object: &Object, with_columns: bool) -> Value {
        if self.form != Form::Table {
            return self.item(object);
        }
        let mut table = self.table(with_columns);
        table.set(&["metadata", "resourceVersion"], object.revision.to_string());
        table.set(&["rows"], vec![self.item(object)]);
        table
    }

    /// An object as a list holds it.
    fn item(&self, object: &Object) -> Value {
        let mut value = object.value();
        if object.revision == Revision(0) {
            // A dry run made it, so it has no version.
            value.unset(&["metadata", "resourceVersion"]);
        }
        if self.hides_marks && scope::is_template(&object.key) {
            claim::mark(&mut value, None);
            for note in [DEFERRED, WRITTEN, ALLOCATED_NODE_PORTS] {
                value.unset(&["metadata", "annotations", note]);
            }
        }
        if self.form != Form::Table {
            return reduced(value, self.form);
        }
        let mut row = json!({"cells": table::cells(&self.resource, &value)});
        row["object"] = self.row_object.map(|form| reduced(value, form)).into();
        row
    }

    fn table(&self, with_columns: bool) -> Value {
        let columns = with_columns.then(|| table::columns(&self.resource));
        json!({"apiVersion": META, "kind": "Table", "columnDefinitions": columns})
    }
}

fn reduced(mut object: Value, form: Form) -> Value {
    if form == Form::Plain {
        return object;
    }
    let mut partial = json!({"apiVersion": META, "kind": "PartialObjectMetadata"});
    partial.set(&["metadata"], object.unset(&["metadata"]));
    partial
}

fn add_json(out: &mut Chunks, object: &Object) {
    if object.size() < SMALL_BYTES {
        return out.add_text(&object.json());
    }
    for piece in object.json_pieces() {
        out.add(&piece);
    }
}
