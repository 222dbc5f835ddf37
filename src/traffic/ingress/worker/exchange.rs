//! Sends an HTTP/1.1 client's request to an endpoint and the response back, both at once, and carries WebSockets.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::Poll;

use super::attempts::Stall;
use super::call::Call;
use super::http1::Connection;
use super::pool::{Upstream, read_head};
use super::relay::{Broken, Relay};
use super::socket::{Input, Socket};
use crate::ingress::message::{Body, Refusal, Request, Response};

/// What is remembered of a request once its head has left the buffer.
pub struct Plan {
    pub body: Body,
    pub keeps_alive: bool,
    is_http10: bool,
    pub is_websocket: bool,
    pub expects_continue: bool,
}

/// What becomes of the client's connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    KeepAlive,
    Close,
    /// Close, but the client may still be sending.
    Linger,
    /// Close with no farewell, so that a part of a response is not taken for the whole.
    Cut,
}

/// How a response is passed on.
pub struct Reply {
    code: u16,
    pub relay: Relay,
    pub ending: Ending,
    is_reusable: bool,
}

impl Plan {
    pub const UNREADABLE: Self =
        Self { body: Body::DONE, keeps_alive: false, is_http10: false, is_websocket: false, expects_continue: false };

    pub fn of(request: &Request) -> Self {
        Self {
            body: request.body(),
            keeps_alive: request.keeps_alive(),
            is_http10: request.is_http10,
            is_websocket: request.is_websocket(),
            expects_continue: request.expects_continue(),
        }
    }

    pub fn reply(&self, call: &Call, response: &Response, is_request_read: bool, out: &mut Vec<u8>) -> Reply {
        let body = response.body(call.is_head);
        let has_length = matches!(body, Body::Length(_));
        let chunks = !has_length && !self.is_http10 && response.code != 101;
        let (ending, connection) = match self.keeps_alive && (has_length || chunks) && !call.worker.is_draining() {
            _ if !is_request_read => (Ending::Linger, Some("close")),
            true => (Ending::KeepAlive, self.is_http10.then_some("keep-alive")),
            false => (Ending::Close, Some("close")),
        };
        response.encode(&call.reply, chunks, connection, out);
        let is_reusable = response.keeps_alive() && body != Body::UntilClose;
        let relay = Relay::new(body, chunks, u64::MAX).before_close(ending == Ending::Close);
        Reply { code: response.code, relay, ending, is_reusable }
    }
}

impl Connection {
    /// An error is for the client, which has had no part of an answer yet.
    pub async fn forward(&mut self, call: &mut Call, plan: &Plan) -> Result<Ending, Refusal> {
        let mut upload =
            Relay::new(plan.body, plan.body == Body::ChunkSize, call.route.max_body).tapped(call.tap.take());
        upload.take(&mut self.input, &mut self.request)?;
        let is_whole = upload.is_done();
        loop {
            let mut upstream = call.upstream().await?;
            self.timer.allow(call.route.timeout);
            self.timer.end_by(call.deadline());
            if plan.expects_continue && !is_whole && !self.invite().await {
                return Ok(Ending::Cut);
            }
            match self.exchange(call, plan, &mut upload, &mut upstream).await {
                Ok(Some(reply)) if reply.code == 101 => return Ok(Box::pin(self.tunnel(call, upstream)).await),
                Ok(Some(reply)) => {
                    if reply.is_reusable {
                        call.worker.pool.put(upstream);
                    }
                    return Ok(reply.ending);
                }
                Ok(None) if is_whole && call.may_replay(&upstream) => {}
                Ok(None) => return Err(Refusal::NO_ANSWER),
                Err(Broken::Refused(refusal)) => return Err(refusal),
                Err(Broken::Source | Broken::Sink) => return Ok(Ending::Cut),
            }
        }
    }

    /// Says whether the client is still there.
    pub async fn invite(&self) -> bool {
        matches!(self.timer.guard(self.socket.write(b"HTTP/1.1 100 Continue\r\n\r\n")).await, Some(Ok(())))
    }

    /// `None` if the endpoint hung up without a word. A request that was whole from the start is then still in its buffer.
    async fn exchange(
        &mut self,
        call: &Call,
        plan: &Plan,
        upload: &mut Relay,
        upstream: &mut Upstream,
    ) -> Result<Option<Reply>, Broken> {
        let Self { socket: client, timer, input, request, response: out, .. } = self;
        let (client, endpoint, is_whole) = (&*client, &*upstream.socket, upload.is_done());
        let (is_delivered, is_answering) = (Cell::new(false), Cell::new(false));
        let progress = || timer.allow(call.route.timeout);
        let mut send = pin!(async {
            let sent = match is_whole {
                true => endpoint.write(request).await.map_err(|_| Broken::Sink),
                false => Box::pin(upload.run((client, input), (endpoint, request), &Cell::new(0), progress)).await,
            };
            match sent {
                Ok(()) => is_delivered.set(true),
                // An endpoint may answer and close without reading it all.
                Err(Broken::Sink) => pending().await,
                Err(broken) => return broken,
            }
            departure(client, input).await
        });
        let mut receive = pin!(async {
            let read = |response: &Response| plan.reply(call, response, is_whole || is_delivered.get(), out);
            let head = read_head(endpoint, &mut upstream.input, read).await.map_err(Broken::Refused)?;
            let Some(mut reply) = head else { return Ok(None) };
            if reply.code == 101 {
                return if plan.is_websocket { Ok(Some(reply)) } else { Err(Broken::Refused(Refusal::BAD_ANSWER)) };
            }
            is_answering.set(true);
            call.answered(reply.code);
            let relayed = reply.relay.run((endpoint, &mut upstream.input), (client, out), &call.sent, progress).await;
            call.has_failed.set(matches!(relayed, Err(Broken::Source | Broken::Refused(_))));
            relayed?;
            reply.is_reusable &= is_delivered.get();
            Ok(Some(reply))
        });
        let both = poll_fn(|cx| match send.as_mut().poll(cx) {
            Poll::Ready(broken) => Poll::Ready(Err(broken)),
            Poll::Pending => receive.as_mut().poll(cx),
        });
        match call.attend(timer, pin!(both), || !is_answering.get(), is_whole).await {
            Err(_) | Ok(Err(_)) if is_answering.get() => Err(Broken::Sink),
            Err(Stall::Silent) => Ok(None),
            Err(Stall::Slow) if is_whole || is_delivered.get() => Err(Broken::Refused(Refusal::SLOW_ENDPOINT)),
            Err(Stall::Slow) => Err(Broken::Refused(Refusal::SLOW_CLIENT)),
            Ok(outcome) => outcome,
        }
    }

    async fn tunnel(&mut self, call: &Call, mut upstream: Upstream) -> Ending {
        let (client, endpoint, timer) = (&self.socket, &*upstream.socket, &self.timer);
        let carry = async |from: (&Socket, &mut Input), to: (&Socket, &mut Vec<u8>), moved: &Cell<u64>| {
            let (sink, mut relay) = (to.0, Relay::new(Body::UntilClose, false, u64::MAX));
            relay.run(from, to, moved, || timer.allow(call.route.timeout)).await?;
            sink.finish_writing().await;
            Ok::<_, Broken>(())
        };
        call.answered(101);
        timer.end_by(None);
        self.request.clear();
        let received = Cell::new(0);
        let up = carry((client, &mut self.input), (endpoint, &mut self.request), &received);
        let down = carry((endpoint, &mut upstream.input), (client, &mut self.response), &call.sent);
        timer.guard(futures::future::try_join(up, down)).await;
        Ending::Cut
    }
}

/// Ends if the client hangs up while it waits. One that has sent its next request already is not watched.
pub async fn departure(client: &Socket, input: &mut Input) -> Broken {
    if input.is_empty() && !client.read(input).await.unwrap_or(false) { Broken::Source } else { pending().await }
}
