//! No strategic, merge or JSON patch causes a panic, and an empty one changes nothing.

#![no_main]

use flotilla_api::patch::{PatchType, patch};
use flotilla_api::schema::Schema;
use flotilla_fuzz::{object, resource, settle, value};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ran_out_of_bytes = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let resource = resource(input)?;
    let Some(live) = settle(resource, object(input, resource, &Value::Null)?, None) else { return Ok(()) };
    let kind = *input.choose(&[PatchType::Strategic, PatchType::Strategic, PatchType::Merge, PatchType::Json])?;
    let (body, empty) = match kind {
        PatchType::Json => ((0..4).map(|_| operation(input)).collect::<Result<_>>()?, json!([])),
        _ => (object(input, resource, &live)?, json!({})),
    };
    if let Ok(patched) = patch(resource, kind, live.clone(), &body) {
        assert_eq!(patch(resource, kind, live.clone(), &empty).as_ref(), Ok(&live));
        settle(resource, patched, Some(&live));
    }
    Ok(())
}

fn operation(input: &mut Unstructured) -> Result<Value> {
    let paths = ["", "/metadata", "/metadata/finalizers/-", "/metadata/finalizers/-1", "/spec", "/spec/0", "/~", "a"];
    Ok(json!({
        "op": input.choose(&["add", "copy", "move", "remove", "replace", "test"])?,
        "path": input.choose(&paths)?,
        "from": input.choose(&paths)?,
        "value": value(input, Schema::any(), &Value::Null, 3)?,
    }))
}
