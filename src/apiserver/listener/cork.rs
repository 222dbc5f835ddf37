//! Gathers what an HTTP/2 connection writes in one turn.
//!
//! h2 flushes after each frame of data, which costs a TLS record and a system call for every reply and every watch's
//! event. Here a flush waits for the end of the turn, and no longer.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// As much as rustls takes at once.
const GATHER_BYTES: usize = 64 * 1024;

/// Clones share one stream, which must be used only inside [`Corked::run`].
pub(super) struct Corked<S>(Arc<Mutex<Gathered<S>>>);

struct Gathered<S> {
    stream: S,
    bytes: Vec<u8>,
    /// How many of them the stream has taken.
    written: usize,
}

impl<S> Clone for Corked<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> Corked<S> {
    pub fn new(stream: S) -> Self {
        Self(Arc::new(Mutex::new(Gathered { stream, bytes: Vec::new(), written: 0 })))
    }

    /// Runs `user` until it ends or the stream fails, and flushes whenever it waits.
    pub async fn run(self, mut user: impl Future<Output = ()> + Unpin) {
        poll_fn(|context| {
            let progress = user.poll_unpin(context);
            match self.0.lock().poll_flush(context) {
                Poll::Ready(Err(_)) => Poll::Ready(()),
                _ => progress,
            }
        })
        .await;
    }
}

impl<S: AsyncWrite + Unpin> Gathered<S> {
    fn poll_flush(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.poll_empty(context))?;
        // An idle connection keeps no buffer.
        self.bytes = Vec::new();
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_empty(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while self.written < self.bytes.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.bytes[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.bytes.clear();
        self.written = 0;
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut gathered = self.0.lock();
        if gathered.bytes.len() + bytes.len() > GATHER_BYTES {
            ready!(gathered.poll_empty(context))?;
        }
        let taken = &bytes[..bytes.len().min(GATHER_BYTES)];
        gathered.bytes.extend_from_slice(taken);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let mut gathered = self.0.lock();
        ready!(gathered.poll_flush(context))?;
        Pin::new(&mut gathered.stream).poll_shutdown(context)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Corked<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(context, buffer)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_turn_is_sent_when_its_writer_waits_and_nothing_is_lost_to_a_narrow_stream() {
        let (near, mut far) = duplex(1000);
        let mut stream = Corked::new(near);
        let large = Vec::from_iter((0..3 * GATHER_BYTES).map(|index| (index % 251) as u8));
        let writer = stream.clone().run(Box::pin(async {
            for byte in *b"abc" {
                stream.write_u8(byte).await.unwrap();
                stream.flush().await.unwrap();
            }
            assert_eq!(stream.0.lock().bytes, b"abc");
            stream.read_u8().await.unwrap();
            stream.write_all(&large).await.unwrap();
            stream.shutdown().await.unwrap();
        }));
        let reader = async {
            let mut rest = Vec::new();
            assert_eq!(far.read(&mut [0; 10]).await.unwrap(), 3);
            far.write_u8(0).await.unwrap();
            far.read_to_end(&mut rest).await.unwrap();
            rest
        };
        assert!(tokio::join!(writer, reader).1 == large);
    }
}
