//! No protobuf body makes the reader panic, or yields an object that the rest of a write cannot handle.

#![no_main]

use flotilla_api::codec;
use flotilla_fuzz::{CATALOG, settle};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _as_envelope = codec::decode(PROTOBUF, &[b"k8s\0", bytes].concat());
    // A fuzzer would take long to spell a kind, so the first byte picks one and the rest is its message.
    let Some((pick, message)) = bytes.split_first() else { return };
    let resource = &CATALOG.all()[usize::from(*pick) % CATALOG.all().len()];
    let type_meta = [field(1, resource.api_version.as_bytes()), field(2, resource.kind.as_bytes())].concat();
    if let Ok(decoded) = codec::decode(PROTOBUF, &[b"k8s\0".to_vec(), field(1, &type_meta), field(2, message)].concat())
    {
        settle(resource, decoded.value, None);
    }
});

/// With its length as a varint of four bytes, which protobuf allows.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let length = [0, 7, 14, 21].map(|shift| (content.len() >> shift) as u8 & 0x7f | if shift < 21 { 0x80 } else { 0 });
    [&[number << 3 | 2], &length[..], content].concat()
}
