//! Where objects live in a Kubernetes API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The path of a collection. `namespace` is empty for a cluster-scoped kind, or for all namespaces.
pub fn collection_path(api_version: &str, plural: &str, namespace: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{}/{plural}", escape(namespace)),
    }
}

pub fn object_path(api_version: &str, plural: &str, namespace: &str, name: &str) -> String {
    format!("{}/{}", collection_path(api_version, plural, namespace), escape(name))
}

/// Makes text safe as one path segment or query value.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}
