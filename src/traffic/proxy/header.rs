//! The PROXY protocol's header, versions 1 and 2, which tells a server who the client really is.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

pub use super::config::ProxyProtocol;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX_BYTES: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_LOCAL: u8 = 0x20;
const V2_PROXY: u8 = 0x21;
const V2_TCP4: u8 = 0x11;
const V2_TCP6: u8 = 0x21;

#[derive(Debug, PartialEq)]
pub enum Header {
    Incomplete,
    Invalid,
    /// With the source and the destination, unless the sender speaks for itself.
    Complete {
        length: usize,
        ends: Option<(SocketAddr, SocketAddr)>,
    },
}

pub fn encode(version: ProxyProtocol, source: SocketAddr, destination: SocketAddr) -> Vec<u8> {
    let widen = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    let (from, to) = (source.port(), destination.port());
    let v2 = |family, a: &[u8], b: &[u8]| {
        let length = (2 * a.len() + 4) as u8;
        [V2_START, &[V2_PROXY, family, 0, length], a, b, &from.to_be_bytes(), &to.to_be_bytes()].concat()
    };
    match (version, source.ip(), destination.ip()) {
        (ProxyProtocol::V1, IpAddr::V4(a), IpAddr::V4(b)) => format!("PROXY TCP4 {a} {b} {from} {to}\r\n").into(),
        (ProxyProtocol::V1, a, b) => format!("PROXY TCP6 {} {} {from} {to}\r\n", widen(a), widen(b)).into(),
        (ProxyProtocol::V2, IpAddr::V4(a), IpAddr::V4(b)) => v2(V2_TCP4, &a.octets(), &b.octets()),
        (ProxyProtocol::V2, a, b) => v2(V2_TCP6, &widen(a).octets(), &widen(b).octets()),
    }
}

pub fn decode(bytes: &[u8]) -> Header {
    if bytes.starts_with(V1_START) {
        let line = &bytes[..bytes.len().min(V1_MAX_BYTES)];
        return match line.windows(2).position(|pair| pair == b"\r\n") {
            Some(end) => decode_v1(&line[..end]).unwrap_or(Header::Invalid),
            None if line.len() < V1_MAX_BYTES => Header::Incomplete,
            None => Header::Invalid,
        };
    }
    match bytes.strip_prefix(V2_START) {
        Some(&[command, family, high, low, ref rest @ ..]) => {
            match rest.get(..u16::from_be_bytes([high, low]).into()) {
                Some(body) => decode_v2(command, family, body).unwrap_or(Header::Invalid),
                None => Header::Incomplete,
            }
        }
        Some(_) => Header::Incomplete,
        None if V1_START.starts_with(bytes) || V2_START.starts_with(bytes) => Header::Incomplete,
        None => Header::Invalid,
    }
}

fn decode_v1(line: &[u8]) -> Option<Header> {
    let ends = match Vec::from_iter(str::from_utf8(line).ok()?.split(' '))[1..] {
        ["UNKNOWN", ..] => None,
        [family @ ("TCP4" | "TCP6"), source, destination, from, to] => {
            let end = |ip: &str, port: &str| {
                let ip = ip.parse().ok().filter(|ip: &IpAddr| ip.is_ipv4() == (family == "TCP4"))?;
                Some(SocketAddr::new(ip, port.parse().ok()?))
            };
            Some((end(source, from)?, end(destination, to)?))
        }
        _ => return None,
    };
    Some(Header::Complete { length: line.len() + 2, ends })
}

fn decode_v2(command: u8, family: u8, body: &[u8]) -> Option<Header> {
    let ends = match (command, family) {
        (V2_PROXY, V2_TCP4) => Some(v2_ends::<4>(body, IpAddr::from)?),
        (V2_PROXY, V2_TCP6) => Some(v2_ends(body, |octets| Ipv6Addr::from_octets(octets).into())?),
        (V2_PROXY | V2_LOCAL, _) => None,
        _ => return None,
    };
    Some(Header::Complete { length: V2_START.len() + 4 + body.len(), ends })
}

fn v2_ends<const N: usize>(body: &[u8], ip: fn([u8; N]) -> IpAddr) -> Option<(SocketAddr, SocketAddr)> {
    let (source, rest) = body.split_first_chunk()?;
    let (destination, rest) = rest.split_first_chunk()?;
    let &[a, b, c, d] = rest.first_chunk()?;
    Some(((ip(*source), u16::from_be_bytes([a, b])).into(), (ip(*destination), u16::from_be_bytes([c, d])).into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn headers_are_written_as_the_specification_has_them() {
        let (source, destination) = ("192.0.2.1:258".parse().unwrap(), "192.0.2.9:443".parse().unwrap());
        assert_eq!(encode(ProxyProtocol::V1, source, destination), b"PROXY TCP4 192.0.2.1 192.0.2.9 258 443\r\n");
        let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x09\x01\x02\x01\xbb";
        assert_eq!(encode(ProxyProtocol::V2, source, destination), v2);
    }

    #[test]
    fn other_headers_are_skipped_or_refused() {
        let cases: [(&[u8], _); 7] = [
            (b"PROXY UNKNOWN\r\nrest", Header::Complete { length: 15, ends: None }),
            (b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\x02..rest", Header::Complete { length: 18, ends: None }),
            (b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x02..", Header::Invalid),
            (b"\r\n\r\n\0\r\nQUIT\n\x31\0\0\0", Header::Invalid),
            (b"PROXY TCP4 ::1 ::1 1 2\r\n", Header::Invalid),
            (&[V1_START, &[b'x'; 101]].concat(), Header::Invalid),
            (b"GET / HTTP/1.1\r\n", Header::Invalid),
        ];
        for (bytes, header) in cases {
            assert_eq!(decode(bytes), header, "{}", bytes.escape_ascii());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_header_reads_back_once_it_is_whole(a: IpAddr, b: IpAddr, ports: (u16, u16), v1: bool) {
            prop_assume!(a.is_ipv4() == b.is_ipv4());
            let ends = (SocketAddr::new(a, ports.0), SocketAddr::new(b, ports.1));
            let bytes = encode(if v1 { ProxyProtocol::V1 } else { ProxyProtocol::V2 }, ends.0, ends.1);
            prop_assert!((0..bytes.len()).all(|length| decode(&bytes[..length]) == Header::Incomplete));
            let whole = Header::Complete { length: bytes.len(), ends: Some(ends) };
            prop_assert_eq!(decode(&[&bytes[..], b"\r\nmore"].concat()), whole);
        }
    }
}
