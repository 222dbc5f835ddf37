//! Where the server listens, and the names under which clients reach it. The kubeconfig's URLs are always among those.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Result, anyhow};
use flotilla_pki::{AltName, ServerUrl, host_name};
use tokio::net::{TcpListener, TcpSocket};

/// A fleet of agents comes back at once. The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: u32 = 65535;

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "stop the program that uses it, or choose another port with --listen",
            ErrorKind::PermissionDenied => "choose a port above 1023 with --listen",
            _ => "give --listen an address of this machine",
        };
        anyhow!("cannot listen on {address}: {error}: {advice}")
    })
}

pub fn url(bound: SocketAddr) -> ServerUrl {
    SocketAddr::new(reachable(bound.ip()), bound.port()).into()
}

pub fn names(bound: SocketAddr, urls: &[ServerUrl], mut names: Vec<AltName>) -> Vec<AltName> {
    let host = host_name();
    names.extend(["localhost", &host].into_iter().filter_map(|name| name.parse().ok()));
    names.extend([Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), reachable(bound.ip())].map(AltName::Ip));
    names.extend(urls.iter().map(|url| url.host.clone()));
    names
}

fn reachable(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}
