//! A connection that one task can read and write at the same time, and the buffer for what it has read.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};

use tokio::io::{AsyncWrite, BufReader, Interest};
use tokio::net::TcpStream;
use tokio_rustls::{client, server};
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

use crate::proxy::pipe::Pipes;

/// Enough for most messages.
const SMALL: usize = 8 * 1024;
/// For those that fill that.
const LARGE: usize = 128 * 1024;

thread_local!(static PIPES: RefCell<Pipes> = RefCell::default());

/// Plain, a client's with TLS, or an endpoint's with TLS.
pub type Stream =
    Either<TcpStream, Either<Box<server::TlsStream<TcpStream>>, Box<client::TlsStream<BufReader<TcpStream>>>>>;

pub struct Socket(RefCell<Stream>);

/// Which end of a splice has failed.
pub enum End {
    Source,
    Sink,
}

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
        poll_fn(|cx| {
            let mut stream = self.0.borrow_mut();
            let mut size = match ready!(poll_read_buf(Pin::new(&mut *stream), cx, &mut input.bytes)) {
                // Many servers end TLS with no farewell. A body with framing still shows whether it is whole.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
                size => size?,
            };
            let has_read = size > 0;
            // TLS gives one record at a time. An end or an error that is met here is met again by the next read.
            while matches!(*stream, Either::Right(_))
                && size > 0
                && (SMALL..input.bytes.capacity()).contains(&input.bytes.len())
            {
                let Poll::Ready(Ok(more)) = poll_read_buf(Pin::new(&mut *stream), cx, &mut input.bytes) else { break };
                size = more;
            }
            Poll::Ready(Ok(has_read))
        })
        .await
    }

    /// Moves up to `limit` bytes to another connection, inside the kernel. `None` if that cannot be done now.
    pub async fn splice(&self, to: &Self, limit: usize) -> Option<Result<usize, End>> {
        if self.is_tls() || to.is_tls() {
            return None;
        }
        // A pipe is held only while there are bytes in it.
        let fill = |from: &TcpStream| {
            let Some(mut pipe) = PIPES.with_borrow_mut(Pipes::borrow) else { return Ok(None) };
            match pipe.fill_up_to(from, limit) {
                Ok(1..) => Ok(Some(pipe)),
                outcome => {
                    PIPES.with_borrow_mut(|pipes| pipes.give_back(pipe));
                    Err(outcome.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))
                }
            }
        };
        let Ok(pipe) = self.when_ready(Interest::READABLE, fill).await else { return Some(Err(End::Source)) };
        let mut pipe = pipe?;
        let size = pipe.held;
        while pipe.held > 0 {
            if !matches!(to.when_ready(Interest::WRITABLE, |to| pipe.drain(to)).await, Ok(1..)) {
                return Some(Err(End::Sink));
            }
        }
        PIPES.with_borrow_mut(|pipes| pipes.give_back(pipe));
        Some(Ok(size))
    }

    async fn when_ready<T>(
        &self,
        interest: Interest,
        mut call: impl FnMut(&TcpStream) -> io::Result<T>,
    ) -> io::Result<T> {
        poll_fn(|cx| {
            let Either::Left(stream) = &*self.0.borrow() else {
                return Poll::Ready(Err(io::ErrorKind::Unsupported.into()));
            };
            loop {
                ready!(if interest.is_readable() { stream.poll_read_ready(cx) } else { stream.poll_write_ready(cx) })?;
                match stream.try_io(interest, || call(stream)) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    outcome => return Poll::Ready(outcome),
                }
            }
        })
        .await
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

    /// For the last bytes before a close, which then share a packet with it. Returns how many it has taken.
    pub fn queue(&self, bytes: &[u8]) -> usize {
        match &*self.0.borrow() {
            #[cfg(target_os = "linux")]
            Either::Left(stream) => {
                use rustix::net::{SendFlags, send};
                send(stream, bytes, SendFlags::MORE | SendFlags::NOSIGNAL).unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub async fn finish_writing(&self) {
        poll_fn(|cx| Pin::new(&mut *self.0.borrow_mut()).poll_shutdown(cx)).await.ok();
    }

    pub fn is_tls(&self) -> bool {
        matches!(*self.0.borrow(), Either::Right(_))
    }

    /// Whether an idle connection has been neither closed nor written to. If so, this costs no system call.
    pub fn is_quiet(&self) -> bool {
        let stream = self.0.borrow();
        let stream = match &*stream {
            Either::Left(stream) => stream,
            Either::Right(Either::Right(tls)) => match tls.get_ref() {
                (reader, session) if session.wants_read() && reader.buffer().is_empty() => reader.get_ref(),
                _ => return false,
            },
            Either::Right(Either::Left(_)) => return false,
        };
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
