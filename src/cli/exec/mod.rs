//! `flotilla exec`: runs a command in a container, through the cluster proxy, and exits with the command's code.
//!
//! It speaks Kubernetes' WebSocket protocol, in which the first byte of each message names a channel.

mod terminal;
mod websocket;

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use flotilla_api::json::Json;
use flotilla_client::escape;
use http::header::SEC_WEBSOCKET_PROTOCOL;
use serde_json::Value;
use tokio::io::AsyncRead;
use tokio::sync::mpsc::{self, Sender};

use self::websocket::{BINARY, Message, PING, PONG, Reader};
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
    let (headers, connection) = hub.upgrade(websocket::request(&path, &format!("{V5}, {V4}"))).await?;
    let can_close = headers.get(SEC_WEBSOCKET_PROTOCOL).is_some_and(|protocol| protocol == V5);
    let (reader, writer) = tokio::io::split(connection);
    let (sender, queue) = mpsc::channel(8);
    tokio::spawn(websocket::write_all(writer, queue));
    tokio::spawn(keep_alive(sender.clone()));
    let raw = tty.then(|| terminal::Raw::enter(sender.clone())).transpose().context("cannot set up the terminal")?;
    if stdin {
        let sender = sender.clone();
        // A thread of its own, since the runtime would wait at exit for a read that never ends.
        std::thread::spawn(move || pass_input(&sender, can_close));
    }
    let stopped = super::termination()?;
    let outcome = tokio::select! {
        outcome = pass_output(Reader::new(reader), &sender) => outcome?,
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

/// Returns the `Status` with which the command ended.
async fn pass_output(mut reader: Reader<impl AsyncRead + Unpin>, sender: &Sender<Message>) -> Result<Value> {
    let mut outcome = Vec::new();
    // Once the outcome is in, it does not matter how the connection ends.
    while let Ok(Some((opcode, payload))) = reader.next().await {
        match (opcode, payload.split_first()) {
            (PING, _) => drop(sender.try_send((PONG, payload))),
            (BINARY, Some((&STDOUT, data))) => io::stdout().write_all(data).and_then(|()| io::stdout().flush())?,
            (BINARY, Some((&STDERR, data))) => io::stderr().write_all(data)?,
            (BINARY, Some((&OUTCOME, data))) => outcome.extend_from_slice(data),
            _ => {}
        }
        ensure!(outcome.len() <= websocket::MAX_MESSAGE_BYTES, "the server sent an outcome without end");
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
    } else {
        writeln!(io::stderr(), "warning: this cluster cannot tell the command that its input has ended").ok();
    }
}

async fn keep_alive(sender: Sender<Message>) {
    while !sender.is_closed() {
        tokio::time::sleep(PING_EVERY).await;
        sender.send((PING, Vec::new())).await.ok();
    }
}

fn on(channel: u8, data: &[u8]) -> Message {
    (BINARY, [&[channel], data].concat())
}
