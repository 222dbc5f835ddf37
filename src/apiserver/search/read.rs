//! Lists and gets across clusters. An answer that lacks a cluster says so in a warning, and a list in its metadata too.

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use flotilla_api::key::{Collection, ObjectKey};
use flotilla_search::{Form, Item, Listing, Missing, Position, Search, Source};
use futures::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use super::scope::Scope;
use crate::accept::{self, Accepted, Encoding};
use crate::action::ResourceTarget;
use crate::pipeline::Request;
use crate::response::{self, JSON, Response};

const META: &str = "meta.k8s.io/v1";
/// A page is made whole before it is sent. A client that asks for more gets a `continue` token.
const MAX_LIMIT: usize = 2000;

pub(super) async fn list(
    request: &Request,
    scope: &Scope,
    sources: &[Source],
    name: &str,
) -> Result<Response, ApiError> {
    let query = &request.query;
    // Every list is of the members' latest state, which satisfies any other `resourceVersion`.
    if query.get("resourceVersionMatch").is_some_and(|how| how != "NotOlderThan") {
        return Err(ApiError::bad_request("across clusters, resourceVersionMatch can only be NotOlderThan"));
    }
    let search = search(request, scope, name, accept::Form::MetadataList)?;
    let limit = query.parsed::<usize>("limit")?.filter(|limit| *limit > 0).map(|limit| limit.min(MAX_LIMIT));
    let form = search.form;
    let token = query.get("continue");
    let mut listing = match token {
        Some(token) => Listing::resume(search, sources, token)?,
        None => Listing::start(search, sources, limit.unwrap_or(MAX_LIMIT)).await?,
    };
    let first = listing.take(limit.unwrap_or(MAX_LIMIT)).await.map_err(|missing| Missing::failure(&[missing]))?;
    let (mut head, field) = match form {
        Form::Object => (json!({"apiVersion": scope.api_version, "kind": format!("{}List", scope.kind)}), "items"),
        Form::Metadata => (json!({"apiVersion": META, "kind": "PartialObjectMetadataList"}), "items"),
        Form::Row(_) => (table(&listing.columns), "rows"),
    };
    let missing = listing.missing.clone();
    head.set(&["metadata", "resourceVersion"], listing.position.encode());
    head.set(&["metadata", "missingClusters"], (!missing.is_empty()).then(|| json!(missing)));
    let mut response = match listing.token() {
        Some(_) if limit.is_none() => streamed(opening(&head, field, &first), listing),
        token => {
            head.set(&["metadata", "continue"], token);
            response::whole(StatusCode::OK, JSON, opening(&head, field, &first) + "]}")
        }
    };
    warn(&mut response, &missing);
    Ok(response)
}

/// A list up to the end of its `first` items.
fn opening(head: &Value, field: &str, first: &[Item]) -> String {
    format!(r#"{},"{field}":[{}"#, head.to_string().strip_suffix('}').unwrap_or_default(), joined(first))
}

fn joined(items: &[Item]) -> String {
    Vec::from_iter(items.iter().map(Item::text)).join(",")
}

/// If a member fails midway the JSON is left unclosed, so that no client takes the list for whole.
fn streamed(opening: String, listing: Listing) -> Response {
    // `take` gives an empty page only at the end, so each comma follows an item.
    let rest = stream::unfold(Some(listing), move |listing| async move {
        let mut listing = listing?;
        let items = listing.take(MAX_LIMIT).await.ok()?;
        Some(if items.is_empty() { ("]}".to_owned(), None) } else { (format!(",{}", joined(&items)), Some(listing)) })
    });
    response::streamed(JSON, stream::iter([opening]).chain(rest).map(Bytes::from))
}

pub(super) async fn get(
    request: &Request,
    scope: &Scope,
    sources: &[Source],
    target: &ResourceTarget,
) -> Result<Response, ApiError> {
    let search = search(request, scope, &target.name, accept::Form::Metadata)?;
    let form = search.form;
    let mut listing = Listing::start(search, sources, 1).await?;
    only_cluster(&listing, target)?;
    let found = listing.take(1).await.map_err(|missing| Missing::failure(&[missing]))?.pop();
    let object = alone(form, found.as_ref().map(Item::value).unwrap_or_default(), &listing.columns, &listing.position);
    let mut response = response::document(StatusCode::OK, Encoding::Json, &object);
    warn(&mut response, &listing.missing);
    Ok(response)
}

/// The one cluster that has the object. It is "not found" only if every cluster that the caller may read has said so.
pub(super) fn only_cluster(listing: &Listing, target: &ResourceTarget) -> Result<String, ApiError> {
    match &listing.clusters()[..] {
        [cluster] => Ok(cluster.clone()),
        [] if listing.missing.iter().all(|missing| missing.code == 403) => Err(ApiError::not_found(&key(target))),
        [] => Err(Missing::failure(&listing.missing)),
        many => Err(ApiError::conflict(
            &key(target),
            format_args!("it is in the clusters {}: choose one through its cluster proxy", many.join(", ")),
        )),
    }
}

pub(super) fn key(target: &ResourceTarget) -> ObjectKey {
    let collection = format!("{}.{}", target.resource, target.group);
    Collection::new(collection.trim_end_matches('.')).key(&target.namespace, &target.name)
}

/// The search that a request's query and `Accept` header ask for.
pub(super) fn search(request: &Request, scope: &Scope, name: &str, metadata: accept::Form) -> Result<Search, ApiError> {
    let accepted = Accepted::negotiate(&request.head.headers, &[accept::Form::Table, metadata])?;
    if accepted.encoding != Encoding::Json {
        return Err(ApiError::new(406, "NotAcceptable", "a search is served only as application/json"));
    }
    let form = match (accepted.form, request.query.get("includeObject")) {
        (accept::Form::Plain, _) => Form::Object,
        (accept::Form::Table, None | Some("Metadata")) => Form::Row("Metadata"),
        (accept::Form::Table, Some("Object")) => Form::Row("Object"),
        (accept::Form::Table, Some("None")) => Form::Row("None"),
        (accept::Form::Table, _) => {
            return Err(ApiError::bad_request("includeObject must be Metadata, Object or None"));
        }
        _ => Form::Metadata,
    };
    let [labels, fields] = ["labelSelector", "fieldSelector"].map(|key| request.query.get(key).unwrap_or("").into());
    Ok(Search { labels, fields, ..scope.search(form, name) })
}

/// An item outside a list.
pub(super) fn alone(form: Form, mut item: Value, columns: &[Value], position: &Position) -> Value {
    if let Form::Row(_) = form {
        let rows = if item.is_null() { Vec::new() } else { vec![item] };
        item = table(columns);
        item.set(&["rows"], rows);
    }
    item.set(&["metadata", "resourceVersion"], position.encode());
    item
}

fn table(columns: &[Value]) -> Value {
    json!({"apiVersion": META, "kind": "Table", "columnDefinitions": columns})
}

pub(super) fn warn(response: &mut Response, missing: &[Missing]) {
    response::warn(
        response,
        &Vec::from_iter(missing.iter().map(|missing| format!("partial answer, without {missing}"))),
    );
}
