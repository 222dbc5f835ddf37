//! Carries an HTTP/2 request over HTTP/1.1. A body that breaks off is never completed for the other side.

use std::future::pending;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;
use futures::stream::try_unfold;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use tokio_util::task::AbortOnDropHandle;

use super::Worker;
use super::attempts::Stall;
use super::call::Call;
use super::http2::{Error, Streamed, whole};
use super::mirror::Tap;
use super::pool::{Upstream, read_head};
use super::pulse::Pulse;
use super::relay::{Broken, Relay};
use super::socket::Socket;
use crate::ingress::message::{Body, Client, Refusal, Request, Response};

const CUT_SHORT: Refusal = Refusal::bad("the body is not as long as it was said to be");

type Upload = AbortOnDropHandle<Result<(), Broken>>;

struct Download {
    worker: Rc<Worker>,
    pulse: Rc<Pulse>,
    body: Body,
    upstream: Upstream,
    is_reusable: bool,
    /// While it may still be running.
    upload: Option<Upload>,
}

pub async fn forward(
    call: &mut Call,
    client: &Client,
    request: &Request<'_>,
    body: &mut Option<Incoming>,
    pulse: Rc<Pulse>,
) -> Result<http::Response<Streamed>, Refusal> {
    let mut head = Vec::with_capacity(1024);
    request.encode(client, &call.outbound, &mut head);
    let (framing, is_head) = (request.body(), call.is_head);
    // The endpoint would wait for it, and take the next request for it.
    if framing != Body::DONE && body.is_none() {
        return Err(CUT_SHORT);
    }
    let mut tap = call.tap.take();
    loop {
        let mut upstream = call.upstream().await?;
        pulse.begin(call);
        let (mut upload, mut is_sent) = (None, false);
        let send = async {
            is_sent = upstream.socket.write(&head).await.is_ok();
            let Some(body) = body.take_if(|_| framing != Body::DONE) else { return pending().await };
            // A task of its own, since it may go on after the response has begun.
            let task =
                send_body(body, framing, call.route.max_body, tap.take(), upstream.socket.clone(), pulse.clone());
            let outcome = upload.insert(AbortOnDropHandle::new(tokio::task::spawn_local(task))).await;
            (upload, is_sent) = (None, matches!(outcome, Ok(Ok(()))));
            match outcome {
                Ok(Err(Broken::Refused(refusal))) => refusal,
                _ => pending().await,
            }
        };
        let read = |response: &Response| (response.to_http(), response.body(is_head), response.keeps_alive());
        let both = async {
            tokio::select! {
                biased;
                refusal = send => Err(refusal),
                head = read_head(&upstream.socket, &mut upstream.input, read) => head,
            }
        };
        let head = match call.attend(&pulse.timer, pin!(both), || true, framing == Body::DONE).await {
            Ok(head) => head?,
            Err(Stall::Silent) => None,
            Err(Stall::Slow) => return Err(Refusal::SLOW_ENDPOINT),
        };
        match head {
            Some((Some(response), body, keeps_alive)) => {
                let is_reusable = keeps_alive && is_sent && body != Body::UntilClose;
                let download = Download { worker: call.worker.clone(), pulse, body, upstream, is_reusable, upload };
                return Ok(response.map(|()| download.into_body()));
            }
            None if framing == Body::DONE && call.may_replay(&upstream) => {}
            None => return Err(Refusal::NO_ANSWER),
            Some((None, ..)) => return Err(Refusal::BAD_ANSWER),
        }
    }
}

async fn send_body(
    mut body: Incoming,
    framing: Body,
    limit: u64,
    tap: Option<Box<Tap>>,
    to: Rc<Socket>,
    pulse: Rc<Pulse>,
) -> Result<(), Broken> {
    let length = if let Body::Length(length) = framing { Some(length) } else { None };
    let (mut relay, mut out, mut size) =
        (Relay::new(framing, length.is_none(), length.unwrap_or(limit)).tapped(tap), Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|_| Broken::Refused(CUT_SHORT))?.into_data().unwrap_or_default();
        size += data.len() as u64;
        relay.put(&data, &mut out).map_err(Broken::Refused)?;
        to.write(&out).await.map_err(|_| Broken::Sink)?;
        if length == Some(size) {
            return Ok(());
        }
        out.clear();
        pulse.beat();
    }
    // Only END_STREAM says that a body is whole.
    if length.is_some() || !hyper::body::Body::is_end_stream(&body) {
        return Err(Broken::Refused(CUT_SHORT));
    }
    relay.end(&mut out);
    to.write(&out).await.map_err(|_| Broken::Sink)
}

impl Download {
    fn into_body(mut self) -> Streamed {
        // Most bodies arrive with their head, and go out as one last frame.
        if self.body == Body::Length(self.upstream.input.unread().len() as u64) {
            let data = self.arrived().unwrap_or_default();
            self.finish();
            return whole(data);
        }
        Box::pin(StreamBody::new(try_unfold(Some(self), |download| async move {
            let Some(mut download) = download else { return Ok::<_, Error>(None) };
            let data = download.next().await?;
            if download.body != Body::DONE {
                return Ok(Some((Frame::data(data), Some(download))));
            }
            download.finish();
            Ok(Some((Frame::data(data), None)))
        })))
    }

    /// Empty only at the end.
    async fn next(&mut self) -> Result<Bytes, Error> {
        loop {
            let data = self.arrived()?;
            if !data.is_empty() || self.body == Body::DONE {
                return Ok(data);
            }
            self.pulse.beat();
            match self.pulse.timer.guard(self.upstream.socket.read(&mut self.upstream.input)).await {
                Some(Ok(true)) => {}
                Some(Ok(false)) if self.body == Body::UntilClose => self.body = Body::DONE,
                _ => return Err("the response broke off".into()),
            }
        }
    }

    fn arrived(&mut self) -> Result<Bytes, Error> {
        let (input, mut data) = (&mut self.upstream.input, Vec::new());
        while let Some((used, found)) = self.body.step(input.unread()).map_err(|refusal| refusal.body())? {
            data.extend_from_slice(found);
            input.consume(used);
        }
        Ok(data.into())
    }

    fn finish(self) {
        let is_delivered = self.upload.is_none_or(|upload| matches!(upload.now_or_never(), Some(Ok(Ok(())))));
        if self.is_reusable && is_delivered {
            self.worker.pool.put(self.upstream);
        }
    }
}
