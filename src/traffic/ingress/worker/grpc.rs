//! Carries a gRPC call over HTTP/2 without TLS, with its trailers. Each call is balanced on its own.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures::stream::try_unfold;
use http::header::TE;
use http::{Response, Version};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioIo, TokioTimer};

use super::call::Call;
use super::http2::{Error, Local, Pulse, Streamed, whole};
use crate::ingress::message::{Client, MAX_HEAD_BYTES, Refusal, Request};

/// The shortest interval at which gRPC servers put up with pings.
const PING_INTERVAL: Duration = Duration::from_secs(300);
const MAX_SENDS: usize = 4;

pub type Channel = SendRequest<Streamed>;

/// gRPC-Web is ordinary HTTP.
pub fn is_grpc(request: &Request) -> bool {
    let rest = request.header("content-type").and_then(|kind| kind.strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

pub async fn forward(
    call: &mut Call,
    client: &Client,
    request: &Request<'_>,
    body: &mut Option<Incoming>,
    pulse: Rc<Pulse>,
) -> Result<Response<Streamed>, Refusal> {
    let url = format!("http://{}{}", request.authority, request.target);
    let mut head =
        http::Request::builder().version(Version::HTTP_2).method(request.method).uri(url).header(TE, "trailers");
    client.forward(request, |name, value| head = std::mem::take(&mut head).header(name, value));
    let body = match body.take() {
        Some(body) => limited(body, call.route.max_body, pulse.clone()),
        None => whole(Default::default()),
    };
    let mut unsent = head.body(body).map_err(|_| Refusal::bad("the URL is malformed"))?;
    for _ in 0..MAX_SENDS {
        let (address, mut channel) = channel(call).await?;
        pulse.beat();
        match pulse.timer.guard(channel.try_send_request(unsent)).await {
            Some(Ok(response)) => return Ok(response.map(|body| paced(body, pulse))),
            Some(Err(mut error)) => unsent = error.take_message().ok_or(Refusal::BAD_ANSWER)?,
            None => {
                // The peer may be gone without a word, and then every call on this connection would wait in vain.
                call.worker.pool.set_channel(address, None);
                return Err(Refusal::SLOW_ENDPOINT);
            }
        }
        call.worker.pool.set_channel(address, None);
    }
    Err(Refusal::BAD_ANSWER)
}

async fn channel(call: &mut Call) -> Result<(SocketAddr, Channel), Refusal> {
    loop {
        let address = call.choose().await?;
        if let Some(channel) = call.worker.pool.channel(address) {
            return Ok((address, channel));
        }
        let Some(stream) = call.connect(address).await else { continue };
        let mut builder = Builder::new(Local);
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).max_header_list_size(MAX_HEAD_BYTES as u32);
        match builder.handshake::<_, Streamed>(TokioIo::new(stream)).await {
            Ok((channel, connection)) => {
                tokio::task::spawn_local(connection);
                call.worker.pool.set_channel(address, Some(channel.clone()));
                return Ok((address, channel));
            }
            Err(error) => call.blame(address, &io::Error::other(error)),
        }
    }
}

fn limited(body: Incoming, limit: u64, pulse: Rc<Pulse>) -> Streamed {
    Box::pin(Limited::new(body, usize::try_from(limit).unwrap_or(usize::MAX)).map_frame(move |frame| {
        pulse.beat();
        frame
    }))
}

fn paced(body: Incoming, pulse: Rc<Pulse>) -> Streamed {
    // A status that comes alone must stay in the one frame that ends the stream.
    if body.is_end_stream() {
        return whole(Default::default());
    }
    Box::pin(StreamBody::new(try_unfold((body, pulse), |(mut body, pulse)| async move {
        pulse.beat();
        let frame = pulse.timer.guard(body.frame()).await.ok_or("the endpoint fell silent")?.transpose()?;
        Ok::<_, Error>(frame.map(|frame| (frame, (body, pulse))))
    })))
}
