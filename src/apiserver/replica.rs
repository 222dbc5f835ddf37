//! What one replica says about itself, for `flotilla status`. It answers even when the store does not.

use flotilla_api::error::ApiError;
use flotilla_api::replica::{Report, Trust};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::json;

use super::accept::Encoding;
use super::response::{self, Response};
use super::{ApiServer, health};

pub(super) async fn serve(server: &ApiServer) -> Result<Response, ApiError> {
    let (readiness, store) = tokio::join!(health::readiness(server), server.registry.store().status());
    let certificates = server.keyring.list().map_err(ApiError::internal)?;
    let report = Report {
        version: env!("CARGO_PKG_VERSION").into(),
        time: Timestamp::now(),
        trouble: readiness.err(),
        store,
        keys: Some(server.keyring.current().digest_of_shared_keys()),
        // In reverse, so that a file's first certificate counts: any others are CAs on their way out.
        certificates: certificates.into_iter().rev().map(|each| (each.file.into(), each.expires)).collect(),
    };
    Ok(response::document(StatusCode::OK, Encoding::Json, &json!(report)))
}

pub(super) fn trust(server: &ApiServer) -> Response {
    let pki = server.keyring.current();
    let trust = Trust { authorities: pki.ca.bundle_pem().into(), token_key: pki.token_key.id().into() };
    response::document(StatusCode::OK, Encoding::Json, &json!(trust))
}
