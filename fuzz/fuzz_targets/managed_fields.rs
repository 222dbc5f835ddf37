//! A client may write any `managedFields`. No such list makes a later update or apply panic, or blocks a forced apply.

#![no_main]

use flotilla_api::json::Json;
use flotilla_api::patch::{Writer, apply, record_update};
use flotilla_fuzz::{CATALOG, settle};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Value, json};

const KEYS: [&str; 10] = [
    ".",
    "f:spec",
    "f:ports",
    "f:port",
    "f:metadata",
    "f:finalizers",
    r#"k:{"port":80,"protocol":"TCP"}"#,
    r#"v:"a/b""#,
    "i:0",
    "f:",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ran_out_of_bytes = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let resource = CATALOG.by_kind("v1", "Service").expect("Services are built in");
    let service = |port: u16| {
        let metadata = json!({"name": "a", "finalizers": ["a/b"]});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": port}]}})
    };
    let mut sent = service(80);
    let entries: Value = (0..input.int_in_range(1..=3)?).map(|_| entry(input)).collect::<Result<_>>()?;
    sent.set(&["metadata", "managedFields"], entries);
    let Some(mut live) = settle(resource, sent, None) else { return Ok(()) };

    let writer = Writer { manager: "a", subresource: "" };
    record_update(resource, settle(resource, service(81), None).as_ref(), &mut live, writer);
    let applied = apply(resource, Some(&live), &service(*input.choose(&[80, 81])?), writer, true);
    settle(resource, applied.expect("a forced apply failed"), Some(&live)).expect("an apply made an unreadable object");
    Ok(())
}

fn entry(input: &mut Unstructured) -> Result<Value> {
    Ok(json!({
        "manager": input.choose(&["a", "b", ""])?,
        "operation": input.choose(&["Apply", "Update", ""])?,
        "apiVersion": input.choose(&["v1", "v2", ""])?,
        "fieldsType": input.choose(&["FieldsV1", ""])?,
        "fieldsV1": fields(input, 6)?,
    }))
}

fn fields(input: &mut Unstructured, depth: usize) -> Result<Value> {
    if input.ratio(1, 32)? && !input.is_empty() {
        return Ok(input.choose(&[json!(null), json!([]), json!(1)])?.clone());
    }
    let entry = |input: &mut Unstructured| {
        let key = match input.int_in_range(0..=KEYS.len() + 3)?.checked_sub(KEYS.len()) {
            Some(kind) => format!("{}{}", ["k:", "v:", "i:", ""][kind], input.arbitrary::<&str>()?),
            None => (*input.choose(&KEYS)?).to_owned(),
        };
        Ok((key, fields(input, depth - 1)?))
    };
    (0..input.int_in_range(0..=depth.min(3))?).map(|_| entry(input)).collect()
}
