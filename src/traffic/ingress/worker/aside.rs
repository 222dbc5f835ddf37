//! Requests that the ingress makes itself, for authentication and for mirrors. Only the heads of their answers count.

use std::pin::pin;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::BodyExt;

use super::attempts::Stall;
use super::call::Call;
use super::http2::whole;
use super::multiplex;
use super::pool::{Upstream, read_head};
use super::pulse::Pulse;
use crate::ingress::message::{self, Body, Refusal, put_field};

impl Call {
    pub async fn ask(&mut self, head: Request<()>, body: Bytes) -> Result<Response<()>, Refusal> {
        let pulse = Pulse::new(self, None);
        if multiplex::is_grpc(head.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes)) || self.wants_http2() {
            let framing = Body::Length(body.len() as u64);
            let (head, mut body) =
                multiplex::forward(self, head, framing, Some(whole(body)), pulse).await?.into_parts();
            // To drop it at once would cancel the call.
            tokio::time::timeout(self.route.timeout, async { while let Some(Ok(_)) = body.frame().await {} })
                .await
                .ok();
            return Ok(Response::from_parts(head, ()));
        }
        let (text, is_head) = (as_http1(&head, &body), head.method() == Method::HEAD);
        loop {
            let mut upstream = self.upstream().await?;
            pulse.begin(self);
            let exchange = async {
                upstream.socket.write(&text).await.ok();
                let read = |it: &message::Response| (it.to_http(), it.body(is_head), it.keeps_alive());
                read_head(&upstream.socket, &mut upstream.input, read).await
            };
            let answer = match self.attend(&pulse.timer, pin!(exchange), || true, true).await {
                Ok(answer) => answer?,
                Err(Stall::Silent) => None,
                Err(Stall::Slow) => return Err(Refusal::SLOW_ENDPOINT),
            };
            match answer {
                Some((response, body, keeps_alive)) => {
                    if keeps_alive && skip(body, &mut upstream) {
                        self.worker.pool.put(upstream);
                    }
                    return response.ok_or(Refusal::BAD_ANSWER);
                }
                None if self.may_replay(&upstream) => {}
                None => return Err(Refusal::NO_ANSWER),
            }
        }
    }
}

/// Says whether the whole body has come with the head. No request waits for one that has not.
fn skip(mut body: Body, Upstream { input, .. }: &mut Upstream) -> bool {
    while let Ok(Some((used, _))) = body.step(input.unread()) {
        input.consume(used);
    }
    body == Body::DONE
}

fn as_http1(head: &Request<()>, body: &[u8]) -> Vec<u8> {
    let target = head.uri().path_and_query().map_or("/", |target| target.as_str());
    let host = head.uri().authority().map_or("", |authority| authority.as_str());
    let mut text = format!("{} {target} HTTP/1.1\r\nHost: {host}\r\n", head.method()).into_bytes();
    for (name, value) in head.headers() {
        put_field(&mut text, name.as_str(), value.as_bytes());
    }
    if !body.is_empty() || !head.method().is_safe() {
        text.extend(format!("Content-Length: {}\r\n", body.len()).bytes());
    }
    [&text[..], b"\r\n", body].concat()
}
