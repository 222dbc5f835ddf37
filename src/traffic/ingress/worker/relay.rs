//! Moves one body from a connection to another as it arrives. It reads no faster than the other end takes it.

use std::cell::Cell;
use std::io::Write;

use super::mirror::Tap;
use super::socket::{End, Input, Socket};
use crate::ingress::message::{Body, Refusal};

/// From this size on, the rest of a body is spliced.
const BULK: u64 = 32 * 1024;
/// The most that is spliced before other connections get their turn.
const TURN: u64 = 256 * 1024;

pub struct Relay {
    body: Body,
    /// Whether it goes out in chunks.
    chunks: bool,
    /// How many more bytes it may have.
    room: u64,
    tap: Option<Box<Tap>>,
    /// Whether its receiver is closed right after it.
    is_last: bool,
}

pub enum Broken {
    /// The sender went away before the end.
    Source,
    Sink,
    Refused(Refusal),
}

impl Relay {
    pub fn new(body: Body, chunks: bool, limit: u64) -> Self {
        Self { body, chunks, room: limit, tap: None, is_last: false }
    }

    pub fn before_close(self, is_last: bool) -> Self {
        Self { is_last, ..self }
    }

    pub fn tapped(self, tap: Option<Box<Tap>>) -> Self {
        Self { tap, ..self }
    }

    pub fn is_done(&self) -> bool {
        self.body == Body::DONE
    }

    /// Sends what is in `out`, and then the rest of the body. Calls `progress` before it waits for more.
    pub async fn run(
        &mut self,
        (from, input): (&Socket, &mut Input),
        (to, out): (&Socket, &mut Vec<u8>),
        moved: &Cell<u64>,
        progress: impl Fn(),
    ) -> Result<(), Broken> {
        loop {
            let room = self.room;
            // The bulk of a body that needs no framing is not copied.
            let is_plain = !self.chunks && matches!(self.body, Body::Length(_) | Body::UntilClose);
            if is_plain && out.is_empty() {
                if let Some((used, data)) = self.body.step(input.unread()).map_err(Broken::Refused)? {
                    self.count(data).map_err(Broken::Refused)?;
                    to.write(data).await.map_err(|_| Broken::Sink)?;
                    input.consume(used);
                }
            } else {
                self.take(input, out).map_err(Broken::Refused)?;
                let sent = if self.is_last && self.is_done() { to.queue(out) } else { 0 };
                to.write(&out[sent..]).await.map_err(|_| Broken::Sink)?;
                out.clear();
            }
            moved.set(moved.get() + (room - self.room));
            if !self.is_done() {
                progress();
            }
            while let Body::Length(left) = self.body
                && is_plain
                && self.tap.is_none()
                && (BULK..=self.room).contains(&left)
                && let Some(spliced) = from.splice(to, left.min(TURN) as usize).await
            {
                let size = spliced
                    .map_err(|end| if matches!(end, End::Source) { Broken::Source } else { Broken::Sink })?
                    as u64;
                self.body = Body::Length(left - size);
                self.room -= size;
                moved.set(moved.get() + size);
                progress();
                if !self.is_done() {
                    tokio::task::yield_now().await;
                }
            }
            if self.is_done() {
                return Ok(());
            }
            match from.read(input).await {
                Ok(true) => {}
                Ok(false) if self.body == Body::UntilClose => self.end(out),
                _ => return Err(Broken::Source),
            }
        }
    }

    /// Moves to `out` as much of the body as has arrived.
    pub fn take(&mut self, input: &mut Input, out: &mut Vec<u8>) -> Result<(), Refusal> {
        while let Some((used, data)) = self.body.step(input.unread())? {
            self.put(data, out)?;
            input.consume(used);
            if self.is_done() {
                self.end(out);
            }
        }
        Ok(())
    }

    pub fn put(&mut self, data: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
        self.count(data)?;
        if self.chunks && !data.is_empty() {
            write!(out, "{:x}\r\n", data.len()).ok();
            out.extend_from_slice(data);
            out.extend_from_slice(b"\r\n");
        } else {
            out.extend_from_slice(data);
        }
        Ok(())
    }

    pub fn end(&mut self, out: &mut Vec<u8>) {
        self.body = Body::DONE;
        if let Some(tap) = &mut self.tap {
            tap.finish();
        }
        if self.chunks {
            out.extend_from_slice(b"0\r\n\r\n");
        }
    }

    fn count(&mut self, data: &[u8]) -> Result<(), Refusal> {
        self.room = self.room.checked_sub(data.len() as u64).ok_or(Refusal::LARGE_BODY)?;
        if let Some(tap) = &mut self.tap {
            tap.put(data);
        }
        Ok(())
    }
}
