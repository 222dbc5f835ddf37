//! What one replica says about itself, for `flotilla status`. It answers even when the store does not.

use std::collections::BTreeMap;

use flotilla_api::error::ApiError;
use flotilla_store as store;
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::accept::Encoding;
use super::response::{self, Response};
use super::{ApiServer, health};

pub const PATH: &str = "/flotilla/replica";

#[derive(Deserialize, Serialize)]
pub struct Report {
    pub version: String,
    pub time: Timestamp,
    /// Why it is not ready.
    pub trouble: Option<String>,
    pub store: store::Status,
    /// When each file's certificate expires.
    pub certificates: BTreeMap<String, Timestamp>,
}

pub(super) async fn serve(server: &ApiServer) -> Result<Response, ApiError> {
    let (readiness, store) = tokio::join!(health::readiness(server), server.registry.store().status());
    let certificates = server.keyring.list().map_err(ApiError::internal)?;
    let report = Report {
        version: env!("CARGO_PKG_VERSION").into(),
        time: Timestamp::now(),
        trouble: readiness.err(),
        store,
        // In reverse, so that a file's first certificate counts: any others are CAs on their way out.
        certificates: certificates.into_iter().rev().map(|each| (each.file.into(), each.expires)).collect(),
    };
    Ok(response::document(StatusCode::OK, Encoding::Json, &json!(report)))
}
