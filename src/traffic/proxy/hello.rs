//! Finds the server name in a TLS ClientHello, however it is cut into records and packets.
//!
//! It judges nothing else: which versions and ciphers will do is for the server to say, so a TLS library's parser,
//! which refuses what that library cannot speak, would turn good clients away.

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const HOST_NAME: &[u8] = &[0];

#[derive(Debug, PartialEq)]
pub enum Hello {
    Incomplete,
    /// With the name in lower case. There is none if the client sent none, or does not speak TLS.
    Complete(Option<String>),
}

pub fn read(mut bytes: &[u8]) -> Hello {
    let mut handshake = Vec::new();
    loop {
        let mut record = match bytes {
            [] | [HANDSHAKE] | [HANDSHAKE, 3] => return Hello::Incomplete,
            [HANDSHAKE, 3, _, rest @ ..] => Reader(rest),
            _ => return Hello::Complete(None),
        };
        let Some(fragment) = record.counted(2) else { return Hello::Incomplete };
        handshake.extend_from_slice(fragment.0);
        bytes = record.0;
        if let [CLIENT_HELLO, rest @ ..] = &handshake[..] {
            if let Some(hello) = Reader(rest).counted(3) {
                return Hello::Complete(server_name(hello));
            }
        } else {
            return Hello::Complete(None);
        }
    }
}

fn server_name(mut hello: Reader) -> Option<String> {
    let _version_and_random = hello.take(34)?;
    let _session_ciphers_and_compression = (hello.counted(1)?, hello.counted(2)?, hello.counted(1)?);
    let mut extensions = hello.counted(2)?;
    loop {
        let (kind, mut extension) = (extensions.take(2)?, extensions.counted(2)?);
        if kind == SERVER_NAME {
            let mut names = extension.counted(2)?;
            names.take(1).filter(|kind| *kind == HOST_NAME)?;
            let name = str::from_utf8(names.counted(2)?.0).ok().filter(|name| name.len() <= 254)?;
            return Some(name.trim_end_matches('.').to_ascii_lowercase());
        }
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// A field that follows its length, which takes `width` bytes.
    fn counted(&mut self, width: usize) -> Option<Self> {
        let length = self.take(width)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        self.take(length).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn real_hello(host: &'static str) -> Vec<u8> {
        let config = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions();
        let config = config.unwrap().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        let mut bytes = Vec::new();
        ClientConnection::new(config.into(), host.try_into().unwrap()).unwrap().write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn a_client_without_a_name_or_without_tls_is_not_kept_waiting() {
        for bytes in [&real_hello("127.0.0.1")[..], b"G", b"\x16\x03\x01\0\0", b"\x16\x03\x01\0\x01\x02"] {
            assert_eq!(read(bytes), Hello::Complete(None));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_name_is_found_in_records_of_any_size(size in 1..600usize, cut: prop::sample::Index) {
            let record = |part: &[u8]| [&[HANDSHAKE, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat();
            let bytes = Vec::from_iter(real_hello("Shop.Example.com")[5..].chunks(size).flat_map(record));
            prop_assert_eq!(read(&bytes), Hello::Complete(Some("shop.example.com".into())));
            prop_assert_eq!(read(&bytes[..cut.index(bytes.len())]), Hello::Incomplete);
        }

        #[test]
        fn damage_inside_a_whole_hello_never_stalls_the_reader(at in 9..200usize, byte: u8) {
            let mut bytes = real_hello("shop.example.com");
            bytes[at] = byte;
            prop_assert_ne!(read(&bytes), Hello::Incomplete);
        }
    }
}
