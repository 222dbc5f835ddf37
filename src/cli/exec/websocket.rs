//! The client's half of WebSocket framing (RFC 6455), with no extensions.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::Receiver;

const CONTINUATION: u8 = 0;
pub const BINARY: u8 = 2;
const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;
/// In a frame's first byte, that it ends its message. In the second, that it is masked.
const HIGH_BIT: u8 = 0x80;

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// An opcode and a payload.
pub type Message = (u8, Vec<u8>);

pub fn request(path: &str, protocols: &str) -> http::request::Builder {
    http::Request::get(path)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(rand::random::<[u8; 16]>()))
        .header(SEC_WEBSOCKET_PROTOCOL, protocols)
}

pub async fn write_all(mut writer: impl AsyncWrite + Unpin, mut messages: Receiver<Message>) -> io::Result<()> {
    while let Some((opcode, payload)) = messages.recv().await {
        writer.write_all(&frame(opcode, &payload, rand::random())).await?;
        writer.flush().await?;
    }
    Ok(())
}

fn frame(opcode: u8, payload: &[u8], mask: [u8; 4]) -> Vec<u8> {
    let length = (payload.len() as u64).to_be_bytes();
    let (short, long) = match payload.len() {
        ..126 => (length[7], &length[8..]),
        126..=0xffff => (126, &length[6..]),
        _ => (127, &length[..]),
    };
    let mut frame = [&[HIGH_BIT | opcode, HIGH_BIT | short][..], long, &mask].concat();
    frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

pub struct Reader<R> {
    bytes: BufReader<R>,
    /// The frames so far of a message. Pings may come between them.
    begun: Message,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(bytes: R) -> Self {
        Self { bytes: BufReader::new(bytes), begun: Message::default() }
    }

    /// `None` once the server closes.
    pub async fn next(&mut self) -> io::Result<Option<Message>> {
        loop {
            let [first, second] = self.bytes.read_u16().await?.to_be_bytes();
            let length = match second & !HIGH_BIT {
                126 => self.bytes.read_u16().await?.into(),
                127 => usize::try_from(self.bytes.read_u64().await?).unwrap_or(usize::MAX),
                short => short.into(),
            };
            if second & HIGH_BIT != 0 || length > MAX_MESSAGE_BYTES - self.begun.1.len() {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is masked, or too large"));
            }
            let mut payload = vec![0; length];
            self.bytes.read_exact(&mut payload).await?;
            match first & 0x0f {
                CLOSE => return Ok(None),
                opcode @ (PING | PONG) => return Ok(Some((opcode, payload))),
                CONTINUATION => self.begun.1.extend(payload),
                opcode => self.begun = (opcode, payload),
            }
            if first & HIGH_BIT != 0 {
                return Ok(Some(std::mem::take(&mut self.begun)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_written_as_the_rfc_shows() {
        let hello = [0x81, 0x85, 0x37, 0xfa, 0x21, 0x3d, 0x7f, 0x9f, 0x4d, 0x51, 0x58];
        assert_eq!(frame(1, b"Hello", [0x37, 0xfa, 0x21, 0x3d]), hello);
        assert_eq!(frame(BINARY, &[0; 256], [0; 4])[..4], [0x82, 0xfe, 1, 0]);
        assert_eq!(frame(BINARY, &vec![0; 65536], [0; 4])[..10], [0x82, 0xff, 0, 0, 0, 0, 0, 1, 0, 0]);
    }

    #[tokio::test]
    async fn a_message_is_joined_around_a_ping_and_a_huge_one_is_refused() {
        let mut reader = Reader::new(&b"\x02\x03Hel\x89\x00\x80\x02lo\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xff"[..]);
        assert_eq!(reader.next().await.unwrap(), Some((PING, Vec::new())));
        assert_eq!(reader.next().await.unwrap(), Some((BINARY, b"Hello".to_vec())));
        assert_eq!(reader.next().await.unwrap_err().kind(), io::ErrorKind::InvalidData);
    }
}
