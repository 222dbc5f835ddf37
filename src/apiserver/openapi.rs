//! `/openapi/v2` and `/openapi/v3`. A document is built when it is first asked for, and kept until the catalog changes.
//! One that many definitions have made large is kept for a minute.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use flotilla_api::error::ApiError;
use flotilla_api::openapi;
use flotilla_api::resource::Catalog;
use flotilla_queue::Aside;
use http::StatusCode;
use http::header::{ACCEPT, ETAG, HeaderValue, IF_NONE_MATCH};
use tokio::sync::Mutex;

use super::pipeline::Request;
use super::response::{self, JSON, Response};

const LARGE_DOCUMENT: usize = 8 << 20;
const KEEP_LARGE: Duration = Duration::from_secs(60);

static BUILDER: Aside = Aside::new("building it", 1, None);

#[derive(Default)]
pub(super) struct Documents(Arc<Mutex<Built>>);

#[derive(Default)]
struct Built {
    catalog: Weak<Catalog>,
    documents: HashMap<Name, Document>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    V2,
    V2Protobuf,
    V3Index,
    V3(String),
}

#[derive(Clone)]
struct Document {
    bytes: Bytes,
    tag: HeaderValue,
}

impl Documents {
    /// `path` is what follows `/openapi/`.
    pub(super) async fn serve(
        &self,
        catalog: Arc<Catalog>,
        request: &Request,
        path: &str,
    ) -> Result<Response, ApiError> {
        let (name, content_type) = match path.trim_end_matches('/') {
            "v2" if request.header(ACCEPT).contains("+protobuf") => (Name::V2Protobuf, openapi::V2_PROTOBUF),
            "v2" => (Name::V2, JSON),
            "v3" => (Name::V3Index, JSON),
            path => (Name::V3(path.strip_prefix("v3/").ok_or_else(response::no_such_path)?.into()), JSON),
        };
        let Document { bytes, tag } = self.get(catalog, name).await?;
        let mut response = match request.header(IF_NONE_MATCH) == tag {
            true => response::whole(StatusCode::NOT_MODIFIED, content_type, Bytes::new()),
            false => response::whole(StatusCode::OK, content_type, bytes),
        };
        response.headers_mut().insert(ETAG, tag);
        Ok(response)
    }

    async fn get(&self, catalog: Arc<Catalog>, name: Name) -> Result<Document, ApiError> {
        // Held while building, so that a crowd of clients builds a document once.
        let mut built = self.0.lock().await;
        if built.catalog.as_ptr() != Arc::as_ptr(&catalog) {
            *built = Built { catalog: Arc::downgrade(&catalog), documents: HashMap::new() };
        }
        if let Some(document) = built.documents.get(&name) {
            return Ok(document.clone());
        }
        let wanted = name.clone();
        let bytes = BUILDER.run("", move || build(&catalog, &wanted)).await?.ok_or_else(response::no_such_path)?;
        if bytes.len() > LARGE_DOCUMENT {
            let (all, name) = (self.0.clone(), name.clone());
            tokio::spawn(async move {
                tokio::time::sleep(KEEP_LARGE).await;
                all.lock().await.documents.remove(&name);
            });
        }
        let tag = format!("\"{:x}-{:x}\"", bytes.len(), crc32fast::hash(&bytes));
        let document = Document { bytes: bytes.into(), tag: tag.parse().map_err(ApiError::internal)? };
        Ok(built.documents.entry(name).or_insert(document).clone())
    }
}

fn build(catalog: &Catalog, name: &Name) -> Option<Vec<u8>> {
    let mut bytes = match name {
        Name::V2Protobuf => openapi::v2_protobuf(catalog),
        Name::V2 => openapi::v2(catalog),
        Name::V3Index => openapi::v3_index(catalog).to_string().into_bytes(),
        Name::V3(path) => openapi::v3(catalog, path)?,
    };
    // To shrink a large one would copy it, and the room that it never touched costs nothing.
    bytes.shrink_to(if bytes.len() > LARGE_DOCUMENT { usize::MAX } else { 0 });
    Some(bytes)
}
