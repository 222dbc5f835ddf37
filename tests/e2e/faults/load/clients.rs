//! The badly behaved clients. Each returns what keeps its connections open.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, stream};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use rand::RngExt;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use super::wire::{MAPS, Target, send, status};
use crate::faults::choices;

pub type Held = Vec<Box<dyn Any>>;

const STREAMS_EACH: usize = 250;

/// Lists and watches on HTTP/2, and some of both on HTTP/1.1, whose clients read the head and then nothing.
pub async fn stall(target: &Target, [lists, watches, http1]: [u64; 3]) -> Held {
    let paths = [MAPS.to_owned(), format!("{MAPS}?watch=true")];
    let streams = Vec::from_iter((0..lists + watches).map(|index| &paths[usize::from(index >= lists)]));
    let mut held = Held::new();
    for paths in streams.chunks(STREAMS_EACH) {
        let (mut sender, connection) = target.http2().await;
        for path in paths {
            let request = Request::get(format!("https://hub{path}")).body(Default::default()).unwrap();
            let reply = sender.send_request(request).await.unwrap();
            assert_eq!(reply.status(), 200);
            held.push(Box::new(reply));
        }
        held.push(Box::new((sender, connection)));
    }
    for path in paths.iter().cycle().take(http1 as usize) {
        let mut stream = target.begin("GET", path, "").await.unwrap();
        assert_eq!(status(&mut stream).await.unwrap(), 200);
        held.push(Box::new(stream));
    }
    held
}

/// Connections that stop before the handshake, within it, after it, or within their first headers.
pub async fn open_halfway(target: &Target, count: u64) -> Held {
    let (mut choices, unfinished) = (choices(1), [unfinished_http1(), unfinished_http2()]);
    let open = async |kind: usize| -> io::Result<Box<dyn Any>> {
        if kind < 2 {
            let (mut stream, half_a_hello) = (target.tcp().await?, [22, 3, 1, 2, 0, 1, 0]);
            stream.write_all(&half_a_hello[..kind * half_a_hello.len()]).await?;
            return Ok(Box::new(stream) as Box<dyn Any>);
        }
        let mut stream = target.tls(["http/1.1", "h2"][kind % 2]).await?;
        send(&mut stream, if kind < 4 { &[] } else { &unfinished[kind % 2][..] }).await?;
        Ok(Box::new(stream) as Box<dyn Any>)
    };
    // The server may close any of them at any time.
    let opened = stream::iter(0..count).map(|_| open(choices.random_range(0..6))).buffer_unordered(64);
    opened.filter_map(async |held| held.ok()).collect().await
}

fn unfinished_http1() -> Vec<u8> {
    format!("GET /livez HTTP/1.1\r\nPadding: {}", "a".repeat(200_000)).into()
}

fn unfinished_http2() -> Vec<u8> {
    let frame = |kind: u8, stream: u8, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0, 0, 0, 0, stream], payload].concat()
    };
    let (settings, headers, continuation) = (4, 1, 9);
    // A field named `a`, whose value is said to be 196,735 bytes long.
    let start = frame(headers, 1, &[0, 1, b'a', 0x7f, 0x80, 0x80, 0x0c]);
    let more = frame(continuation, 1, &[b'a'; 16_000]).repeat(12);
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frame(settings, 0, &[]), start, more].concat()
}

/// Writes whose bodies stop early: more of them than there are slots, on both protocols, small and large.
pub async fn begin_bodies(target: &Target, count: u64) -> Held {
    let (mut choices, mut held, start) = (choices(2), Held::new(), Bytes::from(vec![b' '; 2000]));
    let (mut sender, connection) = target.http2().await;
    for _ in 0..count {
        let length = if choices.random_ratio(1, 4) { 3 << 20 } else { 60_000 };
        if choices.random() {
            let mut stream = target.begin("POST", MAPS, &format!("Content-Length: {length}\r\n")).await.unwrap();
            send(&mut stream, &start).await.ok();
            held.push(Box::new(stream));
        } else {
            let body = StreamBody::new(stream::iter([Ok(Frame::data(start.clone()))]).chain(stream::pending()));
            let request = Request::post(format!("https://hub{MAPS}")).header("content-length", length);
            let reply = sender.send_request(request.body(body.boxed_unsync()).unwrap());
            held.push(Box::new(AbortOnDropHandle::new(tokio::spawn(reply))));
        }
    }
    held.push(Box::new((sender, connection)));
    held
}

/// In each wave, all send their bodies but for the last byte, and then that. Returns how often each code came, or none.
pub async fn flood(target: &Target, senders: u64, waves: u64) -> BTreeMap<Option<u16>, usize> {
    let map = |size: usize| json!({"metadata": {"name": "flood"}, "data": {"text": "x".repeat(size)}}).to_string();
    let declared = |body: String| (format!("Content-Length: {}\r\n", body.len()), body);
    let chunked =
        |body: String| ("Transfer-Encoding: chunked\r\n".into(), format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len()));
    let bodies = [declared(map(1_000_000)), declared(map(3_100_000)), chunked(map(3_100_000)), chunked(map(4 << 20))];
    let (mut choices, mut codes, path) = (choices(3), BTreeMap::new(), format!("{MAPS}?dryRun=All"));
    for _ in 0..waves {
        let begin = async |(headers, body): &(String, String)| {
            let (most, last) = body.as_bytes().split_at(body.len() - 1);
            let mut stream = target.begin("POST", &path, headers).await.ok()?;
            send(&mut stream, most).await.ok().map(|()| (stream, last[0]))
        };
        let begun = join_all((0..senders).map(|_| begin(&bodies[choices.random_range(0..bodies.len())]))).await;
        let finished = begun.into_iter().map(async |begun| {
            let (mut stream, last) = begun?;
            send(&mut stream, &[last]).await.ok();
            status(&mut stream).await.ok()
        });
        join_all(finished).await.into_iter().for_each(|code| *codes.entry(code).or_default() += 1);
    }
    codes
}
