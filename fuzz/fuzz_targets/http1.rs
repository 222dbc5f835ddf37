//! What the ingress passes on is one message, framed as the one that came. A body reads the same however it is cut.

#![no_main]

use std::net::Ipv4Addr;

use flotilla_traffic::ingress::message::{Body, Changes, Client, Outbound, Request, Response, slots};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Some((request, length))) = Request::parse(bytes, &mut slots()) {
        let _routed_by = (request.host(), request.path());
        let mut sent = Vec::new();
        request.encode(&Client::new(Ipv4Addr::LOCALHOST.into(), false, &[]), &Outbound::default(), &mut sent);
        // The headers that it adds may take it over its own limit.
        match Request::parse(&sent, &mut slots()) {
            Ok(Some((again, length))) => {
                assert_eq!((length, again.method, again.body()), (sent.len(), request.method, request.body()));
            }
            Ok(None) => panic!("it passed on half a request"),
            Err(refusal) => assert_eq!(refusal.status, 431),
        }
        assert_cuts_do_not_matter(request.body(), &bytes[length..]);
    }
    if let Ok(Some((response, length))) = Response::parse(bytes, &mut slots()) {
        let mut sent = Vec::new();
        response.encode(&Changes::default(), false, None, &mut sent);
        match Response::parse(&sent, &mut slots()) {
            Ok(Some((again, length))) => assert_eq!((length, again.code), (sent.len(), response.code)),
            Ok(None) => panic!("it passed on half a response"),
            Err(_) => assert!(response.end_to_end().count() >= 99, "it passed on what it would not take"),
        }
        assert_cuts_do_not_matter(response.body(false), &bytes[length..]);
    }
    assert_cuts_do_not_matter(Body::ChunkSize, bytes);
});

fn assert_cuts_do_not_matter(body: Body, bytes: &[u8]) {
    assert_eq!(read(body, bytes, 1), read(body, bytes, usize::MAX));
}

/// The data and where it ends, if it does, as `packet` bytes arrive at a time.
fn read(mut body: Body, bytes: &[u8], packet: usize) -> Option<(Vec<u8>, usize)> {
    let (mut data, mut taken, mut arrived) = (Vec::new(), 0, 0);
    while body != Body::DONE {
        match body.step(&bytes[taken..arrived]).ok()? {
            Some((count, part)) => {
                data.extend_from_slice(part);
                taken += count;
            }
            None if arrived == bytes.len() => return None,
            None => arrived = bytes.len().min(arrived.saturating_add(packet)),
        }
    }
    Some((data, taken))
}
