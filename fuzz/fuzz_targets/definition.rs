//! The small languages inside a CustomResourceDefinition: patterns, formats and the paths of printer columns.

#![no_main]

use flotilla_api::extension::crd::Column;
use flotilla_api::schema::{self, Schema};
use serde_json::json;

const FORMATS: [&str; 8] = ["date-time", "date", "duration", "mac", "uri", "hostname", "uuid4", "hexcolor"];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let narrowed = FORMATS.map(|format| json!({"format": format})).into_iter().chain([json!({"pattern": text})]);
    let schema =
        Schema::from_openapi(&json!({"properties": {"a": {"type": "string", "anyOf": Vec::from_iter(narrowed)}}}));
    schema::check(&schema, &json!({"a": text}), None);

    let column = json!({"type": "string", "jsonPath": format!(".{text}")});
    serde_json::from_value::<Column>(column).expect("any text is a path").cell(&json!({"a": [{"b": "c"}, 1, [2]]}));
});
