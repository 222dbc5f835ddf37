//! An agent's ways to its hub: several addresses, and a web proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use serde_json::json;

use super::{config_map, shop};
use crate::harness::scene::*;
use crate::harness::*;

/// Listens until the receiver is dropped. `dial` says where each connection goes, and the receiver gets both.
fn relay(dial: impl Fn(&TcpStream) -> String + Send + 'static) -> (u16, mpsc::Receiver<(TcpStream, String)>) {
    let (port, (opened, open)) = (free_port(), mpsc::channel());
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let target = dial(&near);
            let far = TcpStream::connect(&target).unwrap();
            if opened.send((near.try_clone().unwrap(), target)).is_err() {
                return;
            }
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (port, open)
}

#[test]
fn an_agent_moves_on_to_an_address_that_answers() {
    let (hub, member) = (shop(json!({})), Hub::start());
    // Three addresses of one hub: the first is dead, and the second relays until it is cut.
    let target = hub.url().replace("https://", "");
    let (relayed, open) = relay(move |_| target.clone());
    let urls = [free_port(), relayed].map(|port| format!("--server=https://127.0.0.1:{port}"));
    let command = hub.flotilla(&["token", "create", "--cluster-name=edge", &urls[0], &urls[1], "--server", &hub.url()]);
    PullAgent::register(&command.ok(), &member, &[]).ok();
    let agent = PullAgent::run(&hub, "edge", &member, &[]);
    assert!(agent.log().contains("replica=2"));

    let connections = Vec::from_iter(open.try_iter());
    drop(open);
    connections.iter().for_each(|(connection, _)| drop(connection.shutdown(Shutdown::Both)));
    arrives(&member, &hub.create(&config_map("conf")), |_| true);
    eventually("it has moved on", || agent.log().contains("replica=3"));
}

#[test]
fn register_and_the_agent_go_through_a_web_proxy() {
    let (mut hub, member) = (shop(json!({})), Hub::start());
    // Loopback is never proxied, so the hub gets a name that only the proxy knows.
    hub.flags.push("--tls-san=hub.test".into());
    hub.restart();
    let (port, open) = relay(|mut client| {
        let head = Vec::from_iter(BufReader::new(client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
        assert!(head.iter().any(|line| line.ends_with(": Basic YTpAYg==")), "{head:?}");
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        head[0].split(' ').nth(1).unwrap().replace("hub.test", "127.0.0.1")
    });
    let (proxy, kubeconfig) =
        (format!("HTTPS_PROXY=http://a:%40b@127.0.0.1:{port}"), member.kubeconfig.to_str().unwrap());
    let program = [&proxy, "NO_PROXY=example.com,,", env!("CARGO_BIN_EXE_flotilla")];
    let to_the_hub = || open.try_iter().filter(|(_, target)| hub.url().ends_with(target)).count();

    let command = hub
        .flotilla(&["token", "create", "--cluster-name=edge", "--server", &hub.url().replace("127.0.0.1", "hub.test")])
        .ok();
    let printed = command.split_whitespace().skip(1);
    run(Command::new("env").args(program).args(printed).args(["--kubeconfig", kubeconfig]), "").ok();
    assert_eq!(to_the_hub(), 2, "one to see the CA, and one to register");
    let _agent = Process::start("env", program.into_iter().chain(["agent", "--cluster-kubeconfig", kubeconfig]));
    arrives(&member, &hub.create(&config_map("conf")), |_| true);
    assert!(to_the_hub() > 0);
}
