//! Managers take turns applying and updating one object. Nothing panics, and a forced apply never conflicts.

#![no_main]

use flotilla_api::patch::{Writer, apply, record_update};
use flotilla_fuzz::{object, resource, settle};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ran_out_of_bytes = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured) -> Result<()> {
    let (resource, mut live) = (resource(input)?, None::<Value>);
    for _ in 0..input.int_in_range(1..=4)? {
        let sent = object(input, resource, live.as_ref().unwrap_or(&Value::Null))?;
        let writer =
            Writer { manager: input.choose(&["a", "b", "kubectl"])?, subresource: input.choose(&["", "status"])? };
        let next = if input.ratio(3, 4)? {
            let force = input.arbitrary()?;
            let applied = apply(resource, live.as_ref(), &sent, writer, force);
            assert!(!force || !applied.as_ref().is_err_and(|error| error.is_conflict()), "{applied:?}");
            applied.ok().and_then(|applied| settle(resource, applied, live.as_ref()))
        } else {
            settle(resource, sent, live.as_ref()).map(|mut updated| {
                record_update(resource, live.as_ref(), &mut updated, writer);
                updated
            })
        };
        live = next.or(live);
    }
    Ok(())
}
