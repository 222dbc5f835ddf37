//! The part of SPDY/3.1 that `exec` needs. Before Kubernetes 1.30, only it can tell a command that its input has ended.
//!
//! It carries the same messages as the WebSocket does, with a stream for each channel. Kubernetes' end has no flow control.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use futures::stream::{self, BoxStream, StreamExt};
use http::header::{CONNECTION, UPGRADE};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::Receiver;
use tokio_tungstenite::tungstenite::{self, Message};

use super::{CLOSE, OUTCOME, STDERR, STDIN, STDOUT, V4, on};

/// By the ID of their stream.
const CHANNELS: [(u32, u8, &str); 4] =
    [(1, OUTCOME, "error"), (3, STDIN, "stdin"), (5, STDOUT, "stdout"), (7, STDERR, "stderr")];
const INPUT: u32 = CHANNELS[1].0;
/// The first word of a frame: a control frame's version and type, or else a stream's ID.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
const FIN: u8 = 1;

pub fn request(path: &str) -> http::request::Builder {
    http::Request::post(path)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "SPDY/3.1")
        .header("x-stream-protocol-version", V4)
}

/// Sends what comes from `queue`, and returns what the server sends.
pub async fn speak(
    connection: impl AsyncRead + AsyncWrite + Send + 'static,
    mut queue: Receiver<Message>,
) -> io::Result<BoxStream<'static, tungstenite::Result<Message>>> {
    let (mut reader, mut writer) = tokio::io::split(connection);
    let mut headers = ZlibEncoder::new(Vec::new(), Compression::none());
    for (id, _, name) in CHANNELS {
        let text = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        headers.write_all(&[1_u32.to_be_bytes().into(), text("streamtype"), text(name)].concat())?;
        headers.flush()?;
        let body = [&id.to_be_bytes()[..], &[0; 6], &std::mem::take(headers.get_mut())].concat();
        writer.write_all(&frame(SYN_STREAM, 0, &body)).await?;
        writer.flush().await?;
        // The server drops what comes before its reply, and runs the command only once it has all the streams.
        if id != CHANNELS[3].0 {
            while next_frame(&mut reader).await?.0 != SYN_REPLY {}
        }
    }
    tokio::spawn(async move {
        while let Some(message) = queue.recv().await {
            let bytes = match &message {
                Message::Binary(payload) if payload[0] == CLOSE => frame(INPUT, FIN, &[]),
                Message::Binary(payload) => frame(INPUT, 0, &payload[1..]),
                _ => frame(PING, 0, &1_u32.to_be_bytes()),
            };
            writer.write_all(&bytes).await?;
            writer.flush().await?;
        }
        io::Result::Ok(())
    });
    let messages = stream::unfold(reader, async |mut reader| {
        loop {
            let (word, body) = next_frame(&mut reader).await.ok()?;
            if let Some((_, channel, _)) = CHANNELS.iter().find(|(id, ..)| *id == word) {
                return Some((Ok(on(*channel, &body)), reader));
            }
        }
    });
    Ok(messages.boxed())
}

fn frame(word: u32, flags: u8, body: &[u8]) -> Vec<u8> {
    [&word.to_be_bytes()[..], &[flags], &(body.len() as u32).to_be_bytes()[1..], body].concat()
}

async fn next_frame(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<(u32, Vec<u8>)> {
    let word = reader.read_u32().await?;
    let mut body = vec![0; (reader.read_u32().await? & 0x00ff_ffff) as usize];
    reader.read_exact(&mut body).await.map(|_| (word, body))
}
