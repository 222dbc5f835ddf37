//! The access log: one line of JSON for each request, with no query string, since those carry tokens.
//!
//! Workers gather lines and hand them to a writer thread in batches. If that falls behind, lines are dropped and
//! counted: a slow disk never holds up a request.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_api::time;

use super::message::{Client, Request};
use super::metrics::DROPPED_LINES;

const BATCH_BYTES: usize = 64 * 1024;
const QUEUED_BATCHES: usize = 256;

pub struct Outcome<'a> {
    pub status: u16,
    pub bytes: u64,
    pub took: Duration,
    pub ingress: &'a str,
    pub endpoint: Option<SocketAddr>,
    pub retries: u32,
}

pub struct Buffer {
    lines: Vec<u8>,
    count: u64,
    /// As of the last flush.
    time: String,
    writer: SyncSender<Vec<u8>>,
}

/// A buffer for each worker, and the writer, which ends after the last of them. `-` is standard output.
pub fn open(path: &Path, workers: usize) -> Result<(Vec<Buffer>, JoinHandle<()>)> {
    let mut file: Box<dyn Write + Send> = if path == "-" {
        Box::new(io::stdout())
    } else {
        let file = File::options().create(true).append(true).mode(0o640).open(path);
        Box::new(file.with_context(|| format!("cannot open the access log {}", path.display()))?)
    };
    let (writer, batches) = sync_channel::<Vec<u8>>(QUEUED_BATCHES);
    let thread = thread::Builder::new().name("access-log".into()).spawn(move || {
        for batch in batches.iter().filter(|batch| file.write_all(batch).is_err()) {
            DROPPED_LINES.inc_by(batch.iter().filter(|byte| **byte == b'\n').count() as u64);
        }
    })?;
    let buffer = |_| Buffer { lines: Vec::new(), count: 0, time: time::now(), writer: writer.clone() };
    Ok(((0..workers).map(buffer).collect(), thread))
}

/// The part of a line that comes from the request, which is gone by the time that the rest is known.
pub fn begin(client: &Client, request: Option<&Request>) -> Vec<u8> {
    let mut line = Vec::with_capacity(256);
    text(&mut line, ",\"client\":", &client.address);
    if let Some(request) = request {
        text(&mut line, ",\"method\":", request.method);
        text(&mut line, ",\"host\":", request.authority);
        text(&mut line, ",\"path\":", request.raw_path());
        for (key, header) in [(",\"agent\":", "user-agent"), (",\"forwardedFor\":", "x-forwarded-for")] {
            if let Some(value) = request.header(header) {
                text(&mut line, key, &String::from_utf8_lossy(value));
            }
        }
    }
    line
}

impl Buffer {
    pub fn finish(&mut self, beginning: &[u8], outcome: &Outcome) {
        let line = &mut self.lines;
        text(line, "{\"time\":", &self.time);
        line.extend_from_slice(beginning);
        for (key, number) in [
            (",\"status\":", outcome.status.into()),
            (",\"bytes\":", outcome.bytes),
            (",\"micros\":", outcome.took.as_micros() as u64),
            (",\"retries\":", outcome.retries.into()),
        ] {
            line.extend_from_slice(key.as_bytes());
            line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        }
        text(line, ",\"ingress\":", outcome.ingress);
        match outcome.endpoint {
            // The formatter takes several times as long.
            Some(SocketAddr::V4(endpoint)) => {
                let [a, b, c, d] = endpoint.ip().octets().map(u16::from);
                for (before, number) in [(",\"endpoint\":\"", a), (".", b), (".", c), (".", d), (":", endpoint.port())]
                {
                    line.extend_from_slice(before.as_bytes());
                    line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                }
                line.push(b'"');
            }
            Some(endpoint) => drop(write!(line, ",\"endpoint\":\"{endpoint}\"")),
            None => {}
        }
        line.extend_from_slice(b"}\n");
        self.count += 1;
        if self.lines.len() >= BATCH_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.time = time::now();
        let count = std::mem::take(&mut self.count);
        if count > 0
            && self.writer.try_send(std::mem::replace(&mut self.lines, Vec::with_capacity(BATCH_BYTES + 1024))).is_err()
        {
            DROPPED_LINES.inc_by(count);
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.flush();
    }
}

fn text(line: &mut Vec<u8>, key: &str, value: &str) {
    line.extend_from_slice(key.as_bytes());
    serde_json::to_writer(line, value).ok();
}
