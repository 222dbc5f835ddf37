//! Cuts off a reply that its client has stopped reading, and frees all that it holds.
//!
//! hyper does not poll a body while the client has no room, so the body cannot time itself. It notes when it handed
//! over a chunk, and [`guard`] ends the task that writes it: one stream of HTTP/2, or a whole connection of HTTP/1.1.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flotilla_metrics::register;
use futures::FutureExt;
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::limits::Slot;
use crate::response::{Body, Relayed, Response};

const PATIENCE: Duration = Duration::from_secs(30);
/// The most that is handed over at a time.
const SLICE_BYTES: usize = 64 * 1024;

static CUT: LazyLock<Counter> =
    LazyLock::new(|| register("flotilla_stalled_replies", "Replies cut off because their client stopped reading"));

tokio::task_local! {
    /// When this task's body handed over a chunk, unless it has been asked for the next.
    static HANDED_OVER: Cell<Option<Instant>>;
}

/// Runs a task that writes [`Outgoing`] bodies, until it ends or one of them stalls.
pub(super) async fn guard(mut task: impl Future + Unpin) {
    let mut timer: Option<Pin<Box<Sleep>>> = None;
    let guarded = poll_fn(move |context| {
        if task.poll_unpin(context).is_ready() {
            return Poll::Ready(());
        }
        let Some(due) = HANDED_OVER.with(Cell::get).map(|since| since + PATIENCE) else { return Poll::Pending };
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
        timer.as_mut().reset(due);
        ready!(timer.poll_unpin(context));
        CUT.inc();
        Poll::Ready(())
    });
    HANDED_OVER.scope(Cell::new(None), guarded).await;
}

/// Guards each stream of an HTTP/2 connection.
#[derive(Clone)]
pub(super) struct Executor;

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, stream: F) {
        tokio::spawn(guard(Box::pin(stream)));
    }
}

pub(super) struct Outgoing {
    body: Body,
    /// Taken from the body, and not yet handed over.
    rest: Bytes,
    is_timed: bool,
    /// Held until the last slice, so that the limits on requests bound the replies that wait for a reader too.
    slot: Option<Arc<Slot>>,
}

impl Outgoing {
    pub fn of(mut response: Response) -> http::Response<Self> {
        // Another server's reply, such as a log in a pager, may rest for long. That server limits it.
        let is_timed = response.extensions().get::<Relayed>().is_none();
        let is_long = response.body().size_hint().upper().is_none_or(|size| size > SLICE_BYTES as u64);
        let slot = response.extensions_mut().remove().filter(|_| is_timed && is_long);
        response.map(|body| Self { body, rest: Bytes::new(), is_timed, slot })
    }
}

impl HttpBody for Outgoing {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        note(None);
        if self.rest.is_empty() {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose().map_err(io::Error::other)?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                end => {
                    self.slot = None;
                    return Poll::Ready(end.and_then(Result::err).map(Ok));
                }
            }
        }
        let size = self.rest.len().min(SLICE_BYTES);
        let slice = self.rest.split_to(size);
        if self.is_end_stream() {
            self.slot = None;
        }
        note(self.is_timed.then(Instant::now));
        Poll::Ready(Some(Ok(Frame::data(slice))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let whole = self.body.size_hint().exact();
        whole.map(|size| SizeHint::with_exact(size + self.rest.len() as u64)).unwrap_or_default()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        note(None);
    }
}

fn note(handed_over: Option<Instant>) {
    HANDED_OVER.try_with(|cell| cell.set(handed_over)).ok();
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use http::StatusCode;
    use http_body_util::BodyExt;
    use tokio::time::sleep;

    use super::*;
    use crate::response::{self, TEXT};

    /// How many bytes a client gets that pauses after each slice.
    async fn read(response: Response, pause: Duration) -> usize {
        let (mut body, mut bytes) = (Outgoing::of(response).into_body(), 0);
        guard(Box::pin(async {
            while let Some(frame) = body.frame().await {
                bytes += frame.unwrap().into_data().unwrap().len();
                sleep(pause).await;
            }
        }))
        .await;
        bytes
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_client_that_stops_reading_is_cut_off() {
        let large = || response::whole(StatusCode::OK, TEXT, vec![0; 3 * SLICE_BYTES]);
        assert_eq!(read(large(), PATIENCE * 2).await, SLICE_BYTES);
        assert_eq!(read(large(), PATIENCE / 2).await, 3 * SLICE_BYTES);
        assert_eq!(read(response::relayed(large(), Default::default()), PATIENCE * 2).await, 3 * SLICE_BYTES);

        let quiet_watch = stream::iter(["a", "b"]).then(|event| sleep(PATIENCE * 2).map(move |()| Bytes::from(event)));
        assert_eq!(read(response::streamed(TEXT, quiet_watch), Duration::ZERO).await, 2);
    }
}
