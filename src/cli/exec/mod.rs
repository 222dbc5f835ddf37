//! `flotilla exec`: runs a command in a container, through the cluster proxy, and exits with the command's code.
//!
//! It speaks Kubernetes' WebSocket protocol, in which the first byte of each message names a channel.

mod spdy;
mod terminal;

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::json::Json;
use flotilla_client::escape;
use futures::{Stream, StreamExt};
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use serde_json::Value;
use tokio::sync::mpsc::{self, Sender};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{self, Message};

use super::container::Container;
use super::hub::HubFlags;

/// Only the newer, which came with Kubernetes 1.30, can tell a command that its input has ended.
const V5: &str = "v5.channel.k8s.io";
const V4: &str = "v4.channel.k8s.io";

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const OUTCOME: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

const MAX_OUTCOME_BYTES: usize = 16 << 20;
/// Keeps balancers on the way from closing a quiet session.
const PING_EVERY: std::time::Duration = std::time::Duration::from_secs(15);

/// Run a command in a container of a member cluster
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  flotilla exec web-0 -n shop --cluster east -- date
  flotilla exec -it deployment/web -n shop --cluster west -- sh")]
pub struct Args {
    #[command(flatten)]
    container: Container,

    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,

    /// Give the command a terminal
    #[arg(short, long, requires = "stdin")]
    tty: bool,

    /// The command and its arguments. No shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,

    #[command(flatten)]
    hub: HubFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let (stdin, tty) = (args.stdin, args.tty && io::stdin().is_terminal());
    if args.tty && !tty {
        writeln!(io::stderr(), "warning: standard input is not a terminal, so the command gets none").ok();
    }
    let (hub, mut path) = args.container.locate(&args.hub, "exec").await?;
    path += &format!("&stdin={stdin}&stdout=true&stderr={}&tty={tty}", !tty);
    path.extend(args.command.iter().map(|word| format!("&command={}", escape(word))));
    let (sender, mut queue) = mpsc::channel(8);
    // Input from a pipe or a file has an end, which the older protocol cannot pass on.
    let must_close = stdin && !tty;
    let protocols = if must_close { V5.into() } else { format!("{V5}, {V4}") };
    let (reader, can_close) = match hub.upgrade(request(&path, &protocols)).await {
        Err(error) if must_close && matches!(error.code, 400 | 403) => {
            let (_, connection) = hub.upgrade(spdy::request(&path)).await?;
            (spdy::speak(connection, queue).await.context("the connection closed before the command began")?, true)
        }
        upgraded => {
            let (headers, connection) = upgraded?;
            let (writer, reader) = WebSocketStream::from_raw_socket(connection, Role::Client, None).await.split();
            tokio::spawn(futures::stream::poll_fn(move |context| queue.poll_recv(context)).map(Ok).forward(writer));
            (reader.boxed(), headers.get(SEC_WEBSOCKET_PROTOCOL).is_some_and(|protocol| protocol == V5))
        }
    };
    tokio::spawn(keep_alive(sender.clone()));
    let raw = tty.then(|| terminal::Raw::enter(sender.clone())).transpose().context("cannot set up the terminal")?;
    if stdin {
        let sender = sender.clone();
        // A thread of its own, since the runtime would wait at exit for a read that never ends.
        std::thread::spawn(move || pass_input(&sender, can_close));
    }
    let stopped = super::termination()?;
    let outcome = tokio::select! {
        outcome = pass_output(reader) => outcome?,
        () = stopped => bail!("interrupted; the command may still be running"),
    };
    drop(raw);
    if outcome["status"] == "Success" {
        return Ok(());
    }
    let exit = outcome.items(&["details", "causes"]).iter().find(|cause| cause["reason"] == "ExitCode");
    let Some(code) = exit.and_then(|cause| cause.text(&["message"]).parse::<u8>().ok()).filter(|code| *code > 0) else {
        bail!("{}", outcome.text(&["message"]));
    };
    writeln!(io::stderr(), "command terminated with exit code {code}").ok();
    std::process::exit(code.into())
}

fn request(path: &str, protocols: &str) -> http::request::Builder {
    http::Request::get(path)
        .header(CONNECTION, "Upgrade")
        .header(UPGRADE, "websocket")
        .header(SEC_WEBSOCKET_VERSION, "13")
        .header(SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(rand::random::<[u8; 16]>()))
        .header(SEC_WEBSOCKET_PROTOCOL, protocols)
}

/// Returns the `Status` with which the command ended.
async fn pass_output(mut reader: impl Stream<Item = tungstenite::Result<Message>> + Unpin) -> Result<Value> {
    let mut outcome = Vec::new();
    // Once the outcome is in, it does not matter how the connection ends.
    while let Some(Ok(message)) = reader.next().await {
        let payload = match message {
            Message::Binary(payload) => payload,
            Message::Close(_) => break,
            _ => continue,
        };
        match payload.split_first() {
            Some((&STDOUT, data)) => io::stdout().write_all(data).and_then(|()| io::stdout().flush())?,
            Some((&STDERR, data)) => io::stderr().write_all(data)?,
            Some((&OUTCOME, data)) => outcome.extend_from_slice(data),
            _ => {}
        }
        ensure!(outcome.len() <= MAX_OUTCOME_BYTES, "the server sent an outcome without end");
    }
    serde_json::from_slice(&outcome).ok().context("the connection closed before the command had ended")
}

fn pass_input(sender: &Sender<Message>, can_close: bool) {
    let mut buffer = vec![0; 32 << 10];
    loop {
        match io::stdin().read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => break,
            Ok(count) => drop(sender.blocking_send(on(STDIN, &buffer[..count]))),
        }
    }
    if can_close {
        sender.blocking_send(on(CLOSE, &[STDIN])).ok();
    }
}

async fn keep_alive(sender: Sender<Message>) {
    while !sender.is_closed() {
        tokio::time::sleep(PING_EVERY).await;
        sender.send(Message::Ping(Default::default())).await.ok();
    }
}

fn on(channel: u8, data: &[u8]) -> Message {
    Message::binary([&[channel], data].concat())
}
