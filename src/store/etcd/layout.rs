//! A hub's keys in etcd.
//!
//! | Key under the prefix | Holds |
//! |---|---|
//! | `format` | The [`Stamp`](super::stamp::Stamp) |
//! | `head` | Nothing. Every commit rewrites it, so it has the revision of the latest, and its version counts them. A full etcd takes no put, so a deletion there deletes it |
//! | `leader` | Nothing. It lives as long as the leader's lease |
//! | `objects/PATH` | An object |

use anyhow::ensure;
use bytes::Bytes;

use super::client::Client;
use super::wire::{KeyValue, TxnResponse};
use crate::StoreError;

pub struct Layout {
    /// The start and the end of the range that holds all of the keys.
    pub all: (Bytes, Bytes),
    pub objects: (Bytes, Bytes),
    /// The range that holds the three keys below.
    pub fixed: (Bytes, Bytes),
    pub format: Bytes,
    pub head: Bytes,
    pub leader: Bytes,
}

/// The fixed keys at one of etcd's revisions.
#[derive(Default)]
pub struct State {
    pub revision: u64,
    pub format: Option<Bytes>,
    /// The revision of the latest commit.
    pub head: u64,
    pub commits: u64,
    /// The revision of the leader key, or 0 while nobody leads.
    pub term: u64,
    /// The leader key's.
    pub lease: i64,
}

impl Layout {
    pub fn new(prefix: &str) -> anyhow::Result<Self> {
        let prefix = prefix.trim_end_matches('/');
        ensure!(
            (1..=128).contains(&prefix.len()),
            "--etcd-prefix must be a path of up to 128 bytes, such as /flotilla"
        );
        let key = |suffix| Bytes::from(format!("{prefix}{suffix}"));
        // '0' is the byte after '/'.
        Ok(Self {
            all: (key("/"), key("0")),
            objects: (key("/objects/"), key("/objects0")),
            fixed: (key("/format"), key("/leader\0")),
            format: key("/format"),
            head: key("/head"),
            leader: key("/leader"),
        })
    }

    pub fn object(&self, path: &str) -> Bytes {
        [&self.objects.0, path.as_bytes()].concat().into()
    }

    /// The path in an object's key; `None` for any other key.
    pub fn path<'a>(&self, key: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(key.strip_prefix(&self.objects.0[..])?).ok()
    }

    /// Reads the fixed keys.
    pub async fn read(&self, client: &Client) -> Result<State, StoreError> {
        let reply = client.read(&self.fixed).await?;
        Ok(self.state(reply.header.map_or(0, |header| header.revision), reply.kvs.iter()))
    }

    /// The fixed keys, as a transaction that got them found them.
    pub fn state_in(&self, reply: &TxnResponse) -> State {
        self.state(reply.revision(), reply.found())
    }

    fn state<'a>(&self, revision: u64, found: impl Iterator<Item = &'a KeyValue>) -> State {
        let mut state = State { revision, ..State::default() };
        for kv in found {
            if kv.key == self.format {
                state.format = Some(kv.value.clone());
            } else if kv.key == self.head {
                (state.head, state.commits) = (kv.mod_revision, kv.version);
            } else if kv.key == self.leader {
                (state.term, state.lease) = (kv.mod_revision, kv.lease);
            }
        }
        state
    }
}
