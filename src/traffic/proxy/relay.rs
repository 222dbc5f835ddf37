//! Moves bytes one way between two sockets.
//!
//! They pass through the thread's own buffer, and a connection keeps only what its receiver could not take yet, so an
//! idle one holds no buffer at all. Nothing more is read until that is gone, which passes back-pressure on.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Duration;

use bytes::{Buf, Bytes};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use socket2::SockRef;

use super::pipe::{Pipe, Pipes};

const BUFFER_BYTES: usize = 32 << 10;
/// Reads in one turn, after which other connections get theirs.
const TURN: usize = 4;

#[cfg(target_os = "linux")]
const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE).add(Interest::PRIORITY);
#[cfg(not(target_os = "linux"))]
const INTEREST: Interest = Interest::READABLE.add(Interest::WRITABLE);

/// `MSG_MORE`, which lets the last bytes and the FIN share a packet.
const FIN_FOLLOWS: i32 = if cfg!(target_os = "linux") { 0x8000 } else { 0 };

/// What a thread lends to the connection whose turn it is.
pub struct Scratch {
    pub buffer: Box<[u8]>,
    pipes: Pipes,
}

impl Scratch {
    pub fn new() -> Self {
        Self { buffer: vec![0; BUFFER_BYTES].into(), pipes: Pipes::default() }
    }
}

/// A socket, and what its edge-triggered events have said about it.
pub struct End {
    pub stream: TcpStream,
    readable: bool,
    pub writable: bool,
    /// All that the peer will ever send has arrived.
    hung_up: bool,
    pub failed: bool,
    /// A read stops at TCP's urgent mark, so a short one no longer shows that nothing is left.
    saw_urgent: bool,
}

impl End {
    pub fn register(mut stream: TcpStream, registry: &Registry, token: Token) -> io::Result<Self> {
        registry.register(&mut stream, token, INTEREST)?;
        Ok(Self { stream, readable: false, writable: false, hung_up: false, failed: false, saw_urgent: false })
    }

    pub fn note(&mut self, event: &Event) {
        self.failed |= event.is_error();
        self.hung_up |= event.is_read_closed();
        self.saw_urgent |= event.is_priority();
        self.readable |= event.is_readable() || self.hung_up || self.failed;
        self.writable |= event.is_writable();
    }

    /// `None` if there is nothing to read for now.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let count = attempt(&mut self.readable, || self.stream.read(buffer))?;
        // Saves the read that would only say so. New bytes bring a new event.
        if count.is_some_and(|count| count < buffer.len()) && !(self.hung_up || self.failed || self.saw_urgent) {
            self.readable = false;
        }
        Ok(count)
    }

    /// Makes closing send a reset, so that the peer does not take a broken stream for a whole one.
    pub fn abort(&self) {
        SockRef::from(&self.stream).set_linger(Some(Duration::ZERO)).ok();
    }

    /// Returns how much was taken.
    fn write(&mut self, bytes: &[u8], is_last: bool) -> usize {
        let written = attempt(&mut self.writable, || match is_last {
            true => SockRef::from(&self.stream).send_with_flags(bytes, FIN_FOLLOWS),
            false => self.stream.write(bytes),
        });
        self.failed |= written.is_err();
        written.ok().flatten().unwrap_or(0)
    }
}

/// Makes a call if the socket is `ready`, and clears that once the call would block.
fn attempt(ready: &mut bool, mut call: impl FnMut() -> io::Result<usize>) -> io::Result<Option<usize>> {
    while *ready {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => *ready = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result.map(Some),
        }
    }
    Ok(None)
}

/// One direction of a connection.
#[derive(Default)]
pub struct Flow {
    held: Held,
    /// The last read was large, so the next is worth a pipe.
    is_bulk: bool,
    at_end: bool,
    passed_end_on: bool,
}

#[derive(Default)]
enum Held {
    #[default]
    Nothing,
    Bytes(Bytes),
    Pipe(Pipe),
}

pub struct Progress {
    pub read: usize,
    /// Bytes came in or went out.
    pub moved: bool,
    /// The turn ran out before the work did.
    pub has_more: bool,
}

impl Flow {
    pub fn starting_with(bytes: Vec<u8>) -> Self {
        Self { held: if bytes.is_empty() { Held::Nothing } else { Held::Bytes(bytes.into()) }, ..Self::default() }
    }

    /// Fails if `from` was reset. If `to` was, the flow just ends: what `to` sent before may still be on its way.
    pub fn pump(&mut self, from: &mut End, to: &mut End, scratch: &mut Scratch) -> io::Result<Progress> {
        // Bytes are only ever held for a receiver that was full, so it must have taken some.
        let moved = to.writable && !matches!(self.held, Held::Nothing);
        let mut progress = Progress { read: 0, moved, has_more: false };
        for _ in 0..TURN {
            if !self.flush(to, &mut scratch.pipes) || self.at_end || !from.readable {
                return Ok(progress);
            }
            let pipe = if self.is_bulk && !from.saw_urgent { scratch.pipes.borrow() } else { None };
            progress.read += match pipe {
                Some(pipe) => self.splice(from, pipe)?,
                None => self.copy(from, to, &mut scratch.buffer)?,
            };
            progress.moved |= progress.read > 0;
        }
        progress.has_more = self.flush(to, &mut scratch.pipes) && !self.at_end && from.readable;
        Ok(progress)
    }

    pub fn is_finished(&self, to: &End) -> bool {
        to.failed || (self.at_end && matches!(self.held, Held::Nothing))
    }

    /// Half-closes `to` once everything has been delivered.
    pub fn pass_end_on(&mut self, to: &End) {
        if self.is_finished(to) && !self.passed_end_on {
            self.passed_end_on = true;
            // If the peer has gone, an event says so.
            to.stream.shutdown(Shutdown::Write).ok();
        }
    }

    fn copy(&mut self, from: &mut End, to: &mut End, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(count) = from.read(buffer)? else { return Ok(0) };
        self.is_bulk = count == buffer.len();
        self.at_end = count == 0 || (!self.is_bulk && from.hung_up && !from.failed && !from.saw_urgent);
        let written = if count > 0 { to.write(&buffer[..count], self.at_end) } else { 0 };
        if written < count {
            self.held = Held::Bytes(Bytes::copy_from_slice(&buffer[written..count]));
        }
        Ok(count)
    }

    fn splice(&mut self, from: &mut End, mut pipe: Pipe) -> io::Result<usize> {
        let count = attempt(&mut from.readable, || pipe.fill(&from.stream))?;
        self.held = Held::Pipe(pipe);
        // A splice also comes back empty at an urgent mark, so the end of the stream is left for a read to find.
        if count.is_some_and(|count| count < BUFFER_BYTES / 4) {
            self.is_bulk = false;
        }
        Ok(count.unwrap_or(0))
    }

    /// Returns whether `to` can be given more.
    fn flush(&mut self, to: &mut End, pipes: &mut Pipes) -> bool {
        while !to.failed {
            match &mut self.held {
                Held::Nothing => return true,
                Held::Bytes(bytes) if !bytes.is_empty() => bytes.advance(to.write(bytes, false)),
                Held::Pipe(pipe) if pipe.held > 0 => {
                    to.failed = attempt(&mut to.writable, || pipe.drain(&to.stream)).is_err();
                }
                _ => {
                    if let Held::Pipe(pipe) = std::mem::take(&mut self.held) {
                        pipes.give_back(pipe);
                    }
                    return true;
                }
            }
            if !to.writable {
                break;
            }
        }
        false
    }
}
