use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// What the back end gets, or the status of the refusal.
fn forwarded(head: &str, is_trusted: bool) -> Result<String, u16> {
    let (mut slots, mut out) = (slots(), Vec::new());
    let (request, _) = Request::parse(head.as_bytes(), &mut slots).map_err(|why| why.status.as_u16())?.ok_or(0u16)?;
    request.path().map_err(|why| why.status.as_u16())?;
    request.encode(
        &Client::new(
            [192, 0, 2, 7].into(),
            false,
            &Vec::from_iter(is_trusted.then(|| "192.0.2.0/24".parse().unwrap())),
        ),
        &Outbound::default(),
        &mut out,
    );
    Ok(String::from_utf8(out).unwrap())
}

/// The data, and what follows the body, when it arrives `pace` bytes at a time.
fn unchunked(wire: &[u8], pace: usize) -> Result<(Vec<u8>, Vec<u8>), Refusal> {
    let (mut body, mut input, mut data) = (Body::ChunkSize, Vec::new(), Vec::new());
    for piece in wire.chunks(pace) {
        input.extend_from_slice(piece);
        while let Some((used, found)) = body.step(&input)? {
            data.extend_from_slice(found);
            input.drain(..used);
        }
    }
    assert_eq!(body, Body::DONE);
    Ok((data, input))
}

#[test]
fn a_request_that_could_be_read_in_two_ways_is_refused() {
    for lines in [
        "Content-Length: 1\r\nContent-Length: 1",
        "Content-Length: 1\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 1",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding : chunked",
        "Transfer-Encoding:\r\n chunked",
        "Content-Length: +1",
        "Content-Length: 1, 1",
        "Content-Length:",
        "Content-Length: 9223372036854775808",
        "A: b\nContent-Length: 1",
        "A: b\rContent-Length: 1",
        "A: b\0",
        "Host: b",
    ] {
        assert_eq!(forwarded(&format!("POST / HTTP/1.1\r\nHost: a\r\n{lines}\r\n\r\n"), false), Err(400), "{lines}");
    }
    for target in
        ["*", "a", "/a#b", "/a/../b", "/a/%2e%2E/b", "/a/..%2fb", "/a/..;/b", "/a\\..\\b", "/.", "http://u@a/"]
    {
        assert_eq!(forwarded(&format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n"), false), Err(400), "{target}");
    }
    for host in ["a.test:x", "a.test:80:80", "a.test::", "a.test..", "[::1]:x"] {
        assert_eq!(forwarded(&format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"), false), Err(400), "{host}");
    }
    assert_eq!(forwarded("GET / HTTP/1.1\r\n\r\n", false), Err(400));
    assert_eq!(forwarded("POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", false), Err(400));
    assert_eq!(forwarded(&format!("GET / HTTP/1.1\r\n{}", "A: b\r\n".repeat(101)), false), Err(431));
    assert_eq!(forwarded(&format!("GET /{}", "a".repeat(MAX_HEAD_BYTES)), false), Err(431));
}

#[test]
fn only_a_trusted_proxy_may_say_who_the_client_is() {
    let head = "POST http://a:81/x?y HTTP/1.1\r\nHost: b\r\nConnection: Secret, Content-Length, upgrade\r\nSecret: 1\r\n\
                Upgrade: h2c\r\nx-forwarded-for: 1.1.1.1, 2.2.2.2\r\nX-Forwarded-Proto: https\r\nX_Real_IP: 3.3.3.3\r\n\
                Content_Length: 9\r\nKept_As: is\r\nContent-Length: 007\r\n\r\n";
    let wanted = |claims: &str, user: &str| {
        let ours = format!("X-Forwarded-Host: a:81\r\nX-Forwarded-Port: 81\r\nX-Real-IP: {user}\r\nContent-Length: 7");
        Ok(format!("POST /x?y HTTP/1.1\r\nHost: a:81\r\n{claims}\r\n{ours}\r\n\r\n"))
    };
    let own = "Kept_As: is\r\nX-Forwarded-For: 192.0.2.7\r\nX-Forwarded-Proto: http";
    assert_eq!(forwarded(head, false), wanted(own, "192.0.2.7"));
    let theirs = "X-Forwarded-Proto: https\r\nKept_As: is\r\nX-Forwarded-For: 1.1.1.1, 2.2.2.2, 192.0.2.7";
    assert_eq!(forwarded(head, true), wanted(theirs, "2.2.2.2"));
    for (chain, user) in [("1.1.1.1, 2.2.2.2, 192.0.2.9", "2.2.2.2"), ("1.1.1.1, <b>", "192.0.2.7")] {
        let claims = format!("X-Real-IP: 6.6.6.6\r\nForwarded: for=6.6.6.6\r\nX-Forwarded-For: {chain}");
        let sent = forwarded(&format!("GET / HTTP/1.1\r\nHost: a\r\n{claims}\r\n\r\n"), true).unwrap();
        assert!(sent.contains(&format!("X-Real-IP: {user}\r\n")) && !sent.contains("6.6.6.6"), "{sent}");
    }
}

#[test]
fn routes_see_the_host_and_the_path_as_a_server_would() {
    for (url, host, path) in [
        ("http://A.Example.:80//a/%62//?c=/../", "a.example", "/a/b/"),
        ("http://[::1]/.well-known/a..b", "[::1]", "/.well-known/a..b"),
        ("http://[::1]:80", "[::1]", "/"),
    ] {
        let request = Request::new("GET", url, false, &[]).unwrap();
        assert_eq!((&*request.host(), &*request.path().unwrap()), (host, path));
    }
}

#[test]
fn malformed_chunks_are_refused() {
    let long = format!("1;{}", "a".repeat(5000));
    for wire in
        ["1\na\r\n", "1\r\na\n", "1\r\nab\r\n", "+1\r\n", " 1\r\n", "0x1\r\n", "\r\n", "1;a\nb\r\n", "1\rb", &long]
    {
        assert!(unchunked(wire.as_bytes(), 1).is_err(), "{wire:?}");
    }
    assert!(unchunked(b"10000000000000001\r\na\r\n0\r\n\r\n", 1).is_err());
    assert!(unchunked(b"0\r\nGET / HTTP/1.1\r\n\r\n", 1).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn chunks_give_the_same_data_at_any_pace(chunks in prop::collection::vec("[0a\r\n]{1,40}", 0..6), pace in 1..50usize) {
        let wire: String = chunks.iter().map(|chunk| format!("{:X};x=y\r\n{chunk}\r\n", chunk.len())).collect();
        let found = unchunked(format!("{wire}0\r\nSum: 1\r\n\r\nGET").as_bytes(), pace);
        prop_assert_eq!(found, Ok((chunks.concat().into_bytes(), b"GET".to_vec())));
    }

    #[test]
    fn what_is_forwarded_is_one_request_with_the_same_body(
        lines in "((Content[-_]Length|Transfer-Encoding|Connection|A) ?:[ \t]?(1|chunked|Content-Length|\r|é)(\r\n|\r\n|\n|\r\n )){0,3}",
    ) {
        let head = format!("POST / HTTP/1.1\r\nHost: a\r\n{lines}\r\n");
        if let Ok(sent) = forwarded(&head, false) {
            let (mut first, mut second) = (slots(), slots());
            let (before, _) = Request::parse(head.as_bytes(), &mut first).unwrap().unwrap();
            let (after, size) = Request::parse(sent.as_bytes(), &mut second).unwrap().unwrap();
            prop_assert_eq!((after.body(), size), (before.body(), sent.len()));
        }
    }
}
