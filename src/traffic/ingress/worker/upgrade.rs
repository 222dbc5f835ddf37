//! Carries an HTTP/1.1 request over HTTP/2. A body that breaks off is never completed for the other side.

use std::cell::Cell;
use std::io::Write;

use bytes::Bytes;
use futures::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::mpsc;

use super::call::Call;
use super::exchange::{Ending, Plan, departure};
use super::http1::Connection;
use super::http2::{Error, Streamed};
use super::multiplex;
use super::pulse::Pulse;
use super::relay::{Broken, Relay};
use crate::ingress::message::{Body, Refusal, Response, put_field, slots};

impl Connection {
    pub async fn upgrade(&mut self, call: &mut Call, plan: &Plan, head: http::Request<()>) -> Result<Ending, Refusal> {
        self.timer.allow(call.route.timeout);
        if plan.expects_continue && plan.body != Body::DONE && !self.invite().await {
            return Ok(Ending::Cut);
        }
        let Self { socket: client, input, response: out, .. } = self;
        let (client, pulse, (pieces, body)) = (&*client, Pulse::new(call, None), pipe());
        let mut upload = Relay::new(plan.body, false, call.route.max_body).tapped(call.tap.take());
        let (is_read, is_answering) = (Cell::new(plan.body == Body::DONE), Cell::new(false));
        let send = async {
            while !is_read.get() {
                let mut data = Vec::new();
                if let Err(refusal) = upload.take(input, &mut data) {
                    return Broken::Refused(refusal);
                }
                is_read.set(upload.is_done());
                // An endpoint may answer without reading it all.
                pieces.send((data.into(), upload.is_done())).await.ok();
                if !upload.is_done() && !client.read(input).await.unwrap_or(false) {
                    return Broken::Source;
                }
                pulse.beat();
            }
            departure(client, input).await
        };
        let receive = async {
            let body = Some(body).filter(|_| plan.body != Body::DONE);
            let response = multiplex::forward(call, head, plan.body, body, pulse.clone()).await;
            let (head, mut body) = response.map_err(Broken::Refused)?.into_parts();
            let (text, mut slots) = (as_http1(&head), slots());
            let parsed = Response::parse(&text, &mut slots).and_then(|parsed| parsed.ok_or(Refusal::BAD_ANSWER));
            let mut reply = plan.reply(call, &parsed.map_err(Broken::Refused)?.0, is_read.get(), out);
            is_answering.set(true);
            call.answered(head.status.as_u16());
            while !out.is_empty() || !reply.relay.is_done() {
                let Some(Ok(())) = pulse.timer.guard(client.write(out)).await else { return Err(Broken::Sink) };
                out.clear();
                if reply.relay.is_done() {
                    break;
                }
                match body.frame().await.transpose().inspect_err(|_| call.has_failed.set(true)) {
                    Ok(Some(frame)) => {
                        let data = frame.into_data().unwrap_or_default();
                        call.sent.set(call.sent.get() + data.len() as u64);
                        reply.relay.put(&data, out).map_err(Broken::Refused)?;
                    }
                    Ok(None) => reply.relay.end(out),
                    Err(_) => return Err(Broken::Source),
                }
            }
            Ok(reply.ending)
        };
        let outcome = tokio::select! {
            biased;
            broken = send => Err(broken),
            outcome = receive => outcome,
        };
        match outcome {
            Err(Broken::Refused(refusal)) if !is_answering.get() => Err(refusal),
            outcome => Ok(outcome.unwrap_or(Ending::Cut)),
        }
    }
}

/// Each piece says whether it is the last. A body whose sender goes before that ends in an error.
fn pipe() -> (mpsc::Sender<(Bytes, bool)>, Streamed) {
    let (sender, receiver) = mpsc::channel::<(Bytes, bool)>(1);
    let frames = try_unfold(Some(receiver), |receiver| async move {
        let Some(mut receiver) = receiver else { return Ok::<_, Error>(None) };
        let (data, is_last) = receiver.recv().await.ok_or("the request broke off")?;
        Ok(Some((Frame::data(data), (!is_last).then_some(receiver))))
    });
    (sender, Box::pin(StreamBody::new(frames)))
}

/// So that it passes the same checks as any other.
fn as_http1(head: &http::response::Parts) -> Vec<u8> {
    let mut text = Vec::new();
    write!(text, "HTTP/1.1 {}\r\n", head.status).ok();
    for (name, value) in &head.headers {
        put_field(&mut text, name.as_str(), value.as_bytes());
    }
    text.extend_from_slice(b"\r\n");
    text
}
