//! A hub that is shared by teams who do not trust each other.

pub mod admission;
mod quota;
mod revocation;
mod sign_on;
mod tenancy;

use serde_json::{Value, json};

use crate::harness::scene::*;
use crate::harness::*;

/// What kubectl warns of when it applies these.
#[track_caller]
fn warnings(api: &Api, objects: &[&Value]) -> String {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let output = api.kubectl_with_input(&["apply", "-f", "-"], &list.to_string());
    assert!(output.success, "{}", output.stderr);
    output.stderr
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}
