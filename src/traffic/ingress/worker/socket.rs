//! A connection that one task can read and write at the same time, and the buffer for what it has read.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

/// Enough for most messages.
const SMALL: usize = 8 * 1024;
/// For those that fill that.
const LARGE: usize = 128 * 1024;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Socket(RefCell<Stream>);

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self(RefCell::new(stream))
    }

    pub fn into_stream(self) -> Stream {
        self.0.into_inner()
    }

    /// False at the end of the stream. Cancel-safe.
    pub async fn read(&self, input: &mut Input) -> io::Result<bool> {
        input.make_room();
        Ok(poll_fn(|cx| poll_read_buf(Pin::new(&mut *self.0.borrow_mut()), cx, &mut input.bytes)).await? > 0)
    }

    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        poll_fn(|cx| {
            let mut stream = self.0.borrow_mut();
            while !bytes.is_empty() {
                match ready!(Pin::new(&mut *stream).poll_write(cx, bytes))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => bytes = &bytes[written..],
                }
            }
            Pin::new(&mut *stream).poll_flush(cx)
        })
        .await
    }

    pub async fn finish_writing(&self) {
        poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_shutdown(cx)).await.ok();
    }

    pub fn is_tls(&self) -> bool {
        matches!(*self.0.borrow(), Either::Right(_))
    }

    /// Whether an idle connection has been neither closed nor written to. If so, this costs no system call.
    pub fn is_quiet(&self) -> bool {
        let Either::Left(stream) = &*self.0.borrow() else { return false };
        stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl Input {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.bytes.len()
    }

    pub fn consume(&mut self, size: usize) {
        self.start += size;
    }

    /// So that an idle connection does not hold what its last download needed.
    pub fn trim(&mut self) {
        if self.is_empty() {
            self.start = 0;
            trim(&mut self.bytes);
        }
    }

    fn make_room(&mut self) {
        let was_filled = self.bytes.len() >= SMALL;
        self.bytes.drain(..std::mem::take(&mut self.start));
        let size = if was_filled { LARGE } else { SMALL };
        self.bytes.reserve_exact(size.saturating_sub(self.bytes.len()).max(1));
    }
}

/// Empties a buffer, and frees it if it has grown.
pub fn trim(buffer: &mut Vec<u8>) {
    if buffer.capacity() > 2 * SMALL {
        *buffer = Vec::new();
    }
    buffer.clear();
}
