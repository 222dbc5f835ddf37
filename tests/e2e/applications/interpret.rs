//! `flotilla interpret`.

use serde_json::json;

use super::custom_kinds::customization;
use crate::harness::{flotilla, scratch};

#[test]
fn a_script_is_checked_and_tried_on_a_file() {
    let directory = scratch("interpret");
    let file = |name: &str, text: String| {
        std::fs::write(directory.join(name), text).unwrap();
        directory.join(name).display().to_string()
    };
    let scripts = json!({
        "replicaResource": {"luaScript": "function GetReplicas(pool) return pool.spec.size * 2 end"},
        "healthInterpretation": {"luaScript": "function InterpretHealth(pool)\n return pool.status.ready end"},
    });
    let scripts = file("scripts.yaml", format!("\u{feff}# ours\r\n---\r\n{}", customization("pools", "a.io", scripts)));
    let pool = file("pool.yaml", "apiVersion: a.io/v1\nkind: Pool\nspec: {size: 3}\n".into());
    let interpret = |args: &[&str]| flotilla(&[&["interpret", "-f", &scripts], args].concat());

    assert_eq!(interpret(&["--check"]).ok(), "pools: ok\n");
    assert!(interpret(&["--operation", "interpretReplica", "--observed-file", &pool]).ok().starts_with("replica: 6\n"));
    let failure = interpret(&["--operation", "InterpretHealth", "--observed-file", &pool]).err();
    assert!(failure.contains("pools, InterpretHealth: script:2: attempt to index field 'status'"), "{failure}");
    assert!(interpret(&["--operation", "Retain", "--desired-file", &pool]).err().contains("--observed-file"));
}
