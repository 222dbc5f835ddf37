//! Where a webhook or an extension API server listens, and how to trust it.

use std::fmt::Display;

use serde::Deserialize;
use serde_json::Value;

use crate::api::error::FieldError;
use crate::api::json::Json;

/// The versions of AdmissionReview and ConversionReview. For our purposes they differ only in name.
const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// A webhook's `clientConfig`, or the same fields in an APIService's `spec`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Endpoint {
    pub url: String,
    pub service: Option<ServiceReference>,
    /// PEM, in base64. Empty means the system's roots.
    pub ca_bundle: String,
    #[serde(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ServiceReference {
    pub namespace: String,
    pub name: String,
    pub path: String,
    pub port: u16,
}

/// The first of a webhook's review versions that is spoken here.
pub(super) fn review_version(offered: &[String]) -> &str {
    offered.iter().map(String::as_str).find(|version| REVIEW_VERSIONS.contains(version)).unwrap_or(REVIEW_VERSIONS[0])
}

pub(super) fn validate_review_versions(field: impl Display, offered: &Value, errors: &mut Vec<FieldError>) {
    if !offered.items(&[]).iter().any(|version| REVIEW_VERSIONS.iter().any(|known| version == known)) {
        errors.push(FieldError::required(field, "must include at least one of v1, v1beta1"));
    }
}

pub(super) fn validate(field: &str, config: &Value, errors: &mut Vec<FieldError>) {
    match (config["url"].as_str(), config.get("service")) {
        (Some(url), None) => {
            let parsed = url.parse::<http::Uri>().ok().filter(|uri| uri.scheme_str() == Some("https"));
            let host = parsed.as_ref().and_then(http::Uri::authority);
            if host.is_none_or(|host| host.as_str().contains('@')) || url.contains(['?', '#']) {
                // The URL is not quoted, as it may hold a password.
                let why = "must be https://host[:port][/path], with no user, query or fragment";
                errors.push(FieldError::new(format!("{field}.url"), "FieldValueInvalid", "Invalid value", why));
            }
        }
        (None, Some(service)) => validate_service(&format!("{field}.service"), service, errors),
        _ => errors.push(FieldError::required(field, "exactly one of url or service is required")),
    }
}

pub(super) fn validate_service(field: &str, service: &Value, errors: &mut Vec<FieldError>) {
    let missing = ["name", "namespace"].into_iter().filter(|key| service.text(&[key]).is_empty());
    errors.extend(missing.map(|key| FieldError::required(format!("{field}.{key}"), "")));
    if !service["port"].as_i64().is_some_and(|port| (1..=65535).contains(&port)) {
        errors.push(FieldError::invalid(
            format!("{field}.port"),
            service["port"].clone(),
            "must be between 1 and 65535",
        ));
    }
    let path = service.text(&["path"]);
    let is_plain =
        path.starts_with('/') && !path.contains(['?', '#']) && path.parse::<http::uri::PathAndQuery>().is_ok();
    if !path.is_empty() && !is_plain {
        errors.push(FieldError::invalid(format!("{field}.path"), path, "must be a plain path that starts with '/'"));
    }
}
