//! Turns bytes into JSON values: request bodies in JSON, YAML or protobuf, and users' YAML files.
//!
//! Whatever the input, time and memory stay in proportion to its size.

mod protobuf;
mod tree;
mod wire;
mod yaml;

use serde_json::Value;
pub(super) use wire::Message;
pub use yaml::{YamlError, text, to_yaml, yaml_documents};

use super::error::ApiError;

/// The most maps and lists in one body. An empty one takes two bytes to send, and hundreds to hold.
const MAX_CONTAINERS: usize = 200_000;

#[derive(Debug, PartialEq)]
pub struct Decoded {
    pub value: Value,
    /// The paths of keys that were given twice. The last value counts.
    pub duplicate_fields: Vec<String>,
}

/// Decodes a request's body. With no content type, it is taken for JSON.
pub fn decode(content_type: &str, body: &[u8]) -> Result<Decoded, ApiError> {
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    match media_type.strip_prefix("application/").map(|subtype| subtype.rsplit('+').next().unwrap_or(subtype)) {
        _ if media_type.is_empty() => json(body),
        Some("json") => json(body),
        // Clients send apply configurations as JSON, which is far quicker to read as such.
        Some("yaml") => json(body).or_else(|_| yaml::body(body)),
        Some("vnd.kubernetes.protobuf") => Ok(Decoded { value: protobuf::decode(body)?, duplicate_fields: Vec::new() }),
        _ => Err(ApiError::new(
            415,
            "UnsupportedMediaType",
            "the body of the request was in an unknown format - accepted media types include: application/json, \
             application/yaml, application/vnd.kubernetes.protobuf",
        )),
    }
}

fn json(body: &[u8]) -> Result<Decoded, ApiError> {
    let invalid = |error: &dyn std::error::Error| ApiError::bad_request(format!("the body is not valid JSON: {error}"));
    serde_json::from_str(&text(body).map_err(|error| invalid(&error))?).map_err(|error| invalid(&error))
}

pub fn to_pem(certificate: &[u8]) -> String {
    let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new("CERTIFICATE", certificate), unix)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_and_yaml_report_duplicate_keys_and_keep_the_last() {
        for (content_type, body) in [
            ("application/json; charset=utf-8", r#"{"a": [{"b": 1, "b": 2.0}]}"#),
            ("application/merge-patch+json", "\u{feff}{\"a\": [{\"b\": 1, \"b\": 2}]}"),
            ("application/apply-patch+yaml", "a:\n- b: 1\n  b: 2\n"),
        ] {
            let expected = Decoded { value: json!({"a": [{"b": 2}]}), duplicate_fields: vec!["a[0].b".into()] };
            assert_eq!(decode(content_type, body.as_bytes()).unwrap(), expected);
        }
    }

    #[test]
    fn bad_bodies_are_refused() {
        for (content_type, body, code) in [
            ("text/plain", "{}".to_owned(), 415),
            ("application/json", "{} {}".to_owned(), 400),
            ("application/json", "[".repeat(10_000), 400),
            ("application/json", format!("[{}0]", "{},".repeat(MAX_CONTAINERS)), 400),
            ("application/json", r#"{"a": {"$serde_json::private::RawValue": "{"}}"#.to_owned(), 400),
            ("application/yaml", "a: 1\n---\nb: 2\n".to_owned(), 400),
            ("application/yaml", String::new(), 400),
            ("application/vnd.kubernetes.protobuf", "{}".to_owned(), 400),
        ] {
            assert_eq!(decode(content_type, body.as_bytes()).unwrap_err().code, code, "{body:.40}");
        }
    }
}
