//! A PROXY header reads the same however it is cut, and what is passed on names the same client.

#![no_main]

use flotilla_traffic::proxy::header::{Header, ProxyProtocol, decode, encode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = decode(bytes);
    for cut in 0..bytes.len() {
        let early = decode(&bytes[..cut]);
        assert!(early == Header::Incomplete || early == whole, "{early:?} at {cut}, and then {whole:?}");
    }
    let Header::Complete { length, ends } = whole else { return };
    assert!(length <= bytes.len());
    let Some((source, destination)) = ends else { return };
    for version in [ProxyProtocol::V1, ProxyProtocol::V2] {
        let sent = encode(version, source, destination);
        assert_eq!(decode(&sent), Header::Complete { length: sent.len(), ends });
    }
});
