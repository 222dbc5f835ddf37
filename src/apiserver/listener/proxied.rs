//! Learns a client's address from the PROXY header of a balancer in front.

use std::net::SocketAddr;

use flotilla_traffic::proxy::header::{Header, decode};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_BYTES: usize = 4096;

/// Reads the header, and nothing after it. The balancer's machine may also call for itself, with none. `None` if the
/// connection is of no use.
pub(super) async fn client(stream: &mut TcpStream, sender: SocketAddr) -> Option<SocketAddr> {
    let (mut bytes, mut taken) = (vec![0; MAX_BYTES], 0);
    loop {
        let seen = taken + stream.peek(&mut bytes[taken..]).await.ok().filter(|count| *count > 0)?;
        if bytes[0] == TLS_HANDSHAKE {
            return Some(sender);
        }
        match decode(&bytes[..seen]) {
            Header::Invalid => return None,
            Header::Incomplete => taken += stream.read_exact(&mut bytes[taken..seen]).await.ok()?,
            Header::Complete { length, ends } => {
                stream.read_exact(&mut bytes[taken..length]).await.ok()?;
                return Some(ends.map_or(sender, |(source, _)| source));
            }
        }
    }
}
