//! A request's body that can be sent again, for as long as no more of it has been read than is kept.
//!
//! An HTTP/2 server that is shutting down turns streams away unprocessed, and those may go elsewhere whatever their method.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame};

use super::http2::{Error, Streamed};

const MAX_KEPT_BYTES: usize = 64 * 1024;

pub struct Replay(Rc<RefCell<Shared>>);

struct Shared {
    /// `None` once it has ended.
    source: Option<Streamed>,
    /// All that has been read, or `None` if that cannot be sent again.
    kept: Option<Vec<u8>>,
    /// Only the latest attempt may read.
    attempt: usize,
}

struct Attempt {
    shared: Rc<RefCell<Shared>>,
    number: usize,
    /// What earlier attempts have read.
    start: Option<Bytes>,
}

impl Replay {
    pub fn new(source: Option<Streamed>) -> Self {
        Self(Rc::new(RefCell::new(Shared { source, kept: Some(Vec::new()), attempt: 0 })))
    }

    /// The whole body, from its start.
    pub fn next_attempt(&self) -> Option<Streamed> {
        let mut shared = self.0.borrow_mut();
        let start = Some(Bytes::from(shared.kept.clone()?)).filter(|start| !start.is_empty());
        shared.attempt += 1;
        Some(Box::pin(Attempt { shared: self.0.clone(), number: shared.attempt, start }))
    }

    pub fn is_whole(&self) -> bool {
        self.0.borrow().kept.is_some()
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.0.borrow_mut().kept = None;
    }
}

impl Body for Attempt {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let Some(start) = self.start.take() {
            return Poll::Ready(Some(Ok(Frame::data(start))));
        }
        let Shared { source, kept, attempt } = &mut *self.shared.borrow_mut();
        if *attempt != self.number {
            return Poll::Ready(Some(Err("the request has gone elsewhere".into())));
        }
        let Some(body) = source else { return Poll::Ready(None) };
        let Some(frame) = ready!(body.as_mut().poll_frame(cx)) else {
            *source = None;
            return Poll::Ready(None);
        };
        match (frame.as_ref().ok().and_then(Frame::data_ref), kept.as_mut()) {
            (Some(data), Some(kept)) if kept.len() + data.len() <= MAX_KEPT_BYTES => kept.extend_from_slice(data),
            _ => *kept = None,
        }
        Poll::Ready(Some(frame))
    }

    fn is_end_stream(&self) -> bool {
        self.start.is_none() && self.shared.borrow().source.as_ref().is_none_or(|body| body.is_end_stream())
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    #[tokio::test]
    async fn a_later_attempt_gets_the_whole_body_or_none() {
        for (size, is_kept) in [(3, true), (MAX_KEPT_BYTES + 1, false)] {
            let frames = [vec![1; size], vec![2]].map(|data| Ok(Frame::data(Bytes::from(data))));
            let replay = Replay::new(Some(Box::pin(StreamBody::new(futures::stream::iter(frames)))));
            let mut first = replay.next_attempt().unwrap();
            first.frame().await.unwrap().unwrap();
            let second = replay.next_attempt();
            assert_eq!(second.is_some(), is_kept);
            assert_eq!(first.frame().await.unwrap().is_err(), is_kept);
            if let Some(second) = second {
                assert_eq!(second.collect().await.unwrap().to_bytes(), [1, 1, 1, 2][..]);
            }
        }
    }
}
