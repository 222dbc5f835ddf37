//! How much of a member's reply is held at once, by the client that both the hub and the agent use.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use flotilla_client::{Client, JSON};
use futures::TryStreamExt;

use crate::harness::block_on;

const MIB: usize = 1 << 20;
const REPLY_MIB: usize = 64;

/// A client of a server that answers once, and how many MiB that server got rid of.
fn large_reply(status: &'static str) -> (Client, JoinHandle<usize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = flotilla_client::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let server = thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty).unwrap();
        write!(stream, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", REPLY_MIB * MIB).unwrap();
        let block = vec![b' '; MIB];
        (0..REPLY_MIB).take_while(|_| stream.write_all(&block).is_ok()).count()
    });
    (block_on(async { Client::new(config) }).unwrap(), server)
}

#[test]
fn a_large_reply_comes_in_small_pieces() {
    let (client, _server) = large_reply("200 OK");
    let sizes: Vec<usize> = block_on(async {
        client.chunks("/", JSON).await.unwrap().map_ok(|piece| piece.len()).try_collect().await.unwrap()
    });
    assert_eq!(sizes.iter().sum::<usize>(), REPLY_MIB * MIB);
    let largest = sizes.into_iter().max().unwrap();
    assert!(largest <= 128 << 10, "{largest}");
}

#[test]
fn a_huge_error_is_not_read_to_its_end() {
    let (client, server) = large_reply("500 Internal Server Error");
    assert_eq!(block_on(client.get("/")).unwrap_err().code, 500);
    assert!(server.join().unwrap() < REPLY_MIB);
}
