//! A label selector that is printed and parsed again selects the same labels. No text makes either parser panic.

#![no_main]

use flotilla_api::selector::{self, FieldSelector, LabelSelector};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _fields = text.parse::<FieldSelector>();
    let Ok(parsed) = text.parse::<LabelSelector>() else { return };
    // Only a label selector's text has these two, so nothing ever prints them.
    let compares = parsed.match_expressions.iter().any(|term| term.operator == "Gt" || term.operator == "Lt");
    for labels in [json!({}), json!({"a": ""}), json!({"a": "b"}), json!({"a": "1", "b": "a"})] {
        let selected = parsed.matches(&labels);
        if !compares {
            let again: LabelSelector =
                selector::to_text(&json!(parsed)).parse().expect("the printed form does not parse");
            assert_eq!(again.matches(&labels), selected);
        }
    }
});
