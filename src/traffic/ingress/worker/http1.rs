//! A client's HTTP/1.1 connection, request by request. One task reads, connects, and writes both ways.
//!
//! A connection is used again only if the whole request was read and the whole response was written.

use std::rc::Rc;
use std::time::Duration;

use super::Worker;
use super::accept::Caller;
use super::call::Call;
use super::exchange::{Ending, Plan};
use super::socket::{Input, Socket, trim};
use super::timer::Timer;
use crate::ingress::message::{Body, Refusal, Request, slots};

/// How long a client that is still sending gets to notice its answer. To close at once could reset that away.
const LINGER: Duration = Duration::from_secs(2);

pub struct Connection {
    pub worker: Rc<Worker>,
    pub caller: Caller,
    pub socket: Socket,
    pub timer: Timer,
    pub input: Input,
    /// What goes to the endpoint next, and to the client.
    pub request: Vec<u8>,
    pub response: Vec<u8>,
}

type Arrival = (Call, Plan, Result<Way, Refusal>);

enum Way {
    /// The head for the endpoint is in `request`.
    Straight,
    /// The head as it came is.
    Roundabout,
}

impl Connection {
    pub async fn serve(&mut self) {
        while let Some((mut call, plan, verdict)) = self.next_request().await {
            let outcome = match verdict {
                Ok(Way::Straight) => self.forward(&mut call, &plan).await,
                Ok(Way::Roundabout) => Box::pin(self.go_round(&mut call, &plan)).await,
                Err(refusal) => Err(refusal),
            };
            self.timer.end_by(None);
            let ending = match outcome {
                Ok(ending) => ending,
                Err(refusal) => Box::pin(self.refuse(&call, &plan, refusal)).await,
            };
            drop(call);
            match ending {
                Ending::KeepAlive => self.timer.allow(self.worker.settings.idle_timeout),
                Ending::Close if !self.socket.is_tls() && self.input.is_empty() => return,
                Ending::Close | Ending::Linger => return Box::pin(self.linger()).await,
                Ending::Cut => return,
            }
            self.input.trim();
            trim(&mut self.request);
            trim(&mut self.response);
        }
    }

    async fn next_request(&mut self) -> Option<Arrival> {
        let mut has_begun = false;
        loop {
            if !self.input.is_empty() {
                match self.admit() {
                    Ok(Some(arrival)) => return Some(arrival),
                    Err(refusal) => return Some(self.unreadable(refusal)),
                    // Once for the whole head, or a byte now and then would hold the connection for ever.
                    Ok(None) if !std::mem::replace(&mut has_begun, true) => {
                        self.timer.allow(self.worker.settings.header_timeout)
                    }
                    Ok(None) => {}
                }
            }
            match self.timer.guard(self.socket.read(&mut self.input)).await {
                Some(Ok(true)) => {}
                None if has_begun => return Some(self.unreadable(Refusal::SLOW_CLIENT)),
                _ => return None,
            }
        }
    }

    fn admit(&mut self) -> Result<Option<Arrival>, Refusal> {
        let mut slots = slots();
        let Some((request, size)) = Request::parse(self.input.unread(), &mut slots)? else { return Ok(None) };
        let (call, verdict) = Call::admit(&self.worker, &self.caller, &request);
        let plan = Plan::of(&request);
        let way = verdict.map(|()| {
            if call.needs_preparing() || call.wants_http2() {
                self.request.extend_from_slice(&self.input.unread()[..size]);
                return Way::Roundabout;
            }
            request.encode(&self.caller.client, &call.outbound, &mut self.request);
            Way::Straight
        });
        drop(request);
        self.input.consume(size);
        Ok(Some((call, plan, way)))
    }

    async fn go_round(&mut self, call: &mut Call, plan: &Plan) -> Result<Ending, Refusal> {
        let (head, mut slots) = (std::mem::take(&mut self.request), slots());
        let (request, _) = Request::parse(&head, &mut slots)?.ok_or(Refusal::LARGE_HEAD)?;
        call.prepare(&self.caller, &request).await?;
        if call.wants_http2() && !plan.is_websocket {
            let head = request.to_http(&self.caller.client, &call.outbound)?;
            return self.upgrade(call, plan, head).await;
        }
        request.encode(&self.caller.client, &call.outbound, &mut self.request);
        self.forward(call, plan).await
    }

    fn unreadable(&self, refusal: Refusal) -> Arrival {
        (Call::new(&self.worker, &self.caller.client, None), Plan::UNREADABLE, Err(refusal))
    }

    async fn refuse(&mut self, call: &Call, plan: &Plan, refusal: Refusal) -> Ending {
        let keeps_alive =
            plan.keeps_alive && plan.body == Body::DONE && !self.worker.is_draining() && !self.caller.is_spent.get();
        call.refuse(&refusal);
        self.response.clear();
        refusal.encode(&call.reply, !call.is_head, keeps_alive, &mut self.response);
        self.timer.allow(self.worker.settings.header_timeout);
        match self.timer.guard(self.socket.write(&self.response)).await {
            Some(Ok(())) if keeps_alive => Ending::KeepAlive,
            Some(Ok(())) => Ending::Linger,
            _ => Ending::Cut,
        }
    }

    async fn linger(&mut self) {
        let discard = async {
            self.socket.finish_writing().await;
            while self.socket.read(&mut self.input).await.unwrap_or(false) {
                self.input.consume(self.input.unread().len());
            }
        };
        tokio::time::timeout(LINGER, discard).await.ok();
    }
}
