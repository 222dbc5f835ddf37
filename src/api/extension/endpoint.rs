//! Where a webhook or an extension API server listens, and how to trust it.

use serde::Deserialize;

/// The versions of AdmissionReview and ConversionReview. For our purposes they differ only in name.
pub(crate) const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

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
