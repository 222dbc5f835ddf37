//! No bytes make the parser panic, and an answer does not depend on where the packets were cut.

#![no_main]

use flotilla_traffic::proxy::hello::{Hello, read};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = read(bytes);
    for cut in 0..bytes.len() {
        let early = read(&bytes[..cut]);
        assert!(early == Hello::Incomplete || early == whole, "{early:?} at {cut}, and then {whole:?}");
    }
});
