//! A hub's keys in etcd, and the first contact that finds or creates them.
//!
//! | Key under the prefix | Holds |
//! |---|---|
//! | `format` | The [`Stamp`] |
//! | `head` | Nothing. Every commit rewrites it, so its revision is that of the latest change |
//! | `leader` | Nothing. It lives as long as the leader's lease |
//! | `objects/PATH` | An object |

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;

use super::client::Client;
use super::stamp::Stamp;
use super::wire::{Compare, Operation, TxnRequest};
use crate::store::data_dir::{DataDir, Identity};
use crate::store::embedded;
use crate::store::encryption::{self, Keyring};

pub struct Layout {
    /// The start and the end of the range that holds all of the keys.
    pub all: (Bytes, Bytes),
    pub objects: (Bytes, Bytes),
    pub format: Bytes,
    pub head: Bytes,
    pub leader: Bytes,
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

    /// Finds the data that `data_dir` belongs with, or starts a new hub.
    pub(super) async fn attach(
        &self,
        client: &Client,
        data_dir: &DataDir,
        encryption_config: Option<&Path>,
    ) -> anyhow::Result<(Stamp, Keyring)> {
        let known = data_dir.identity()?;
        if known == Some(Identity::Embedded) || data_dir.file(embedded::FILE_NAME).exists() {
            let fix = "leave out --etcd-servers, or move its data with `flotilla backup` and `flotilla restore`";
            return Err(data_dir.mismatch("was used with the embedded store", fix));
        }
        let (found, _) = self.inspect(client).await?;
        ensure!(
            !found.as_ref().is_some_and(Stamp::is_restoring),
            "a restore into this etcd has not finished: wait for it, or run `flotilla restore` again"
        );
        if known.is_some() && known != found.as_ref().map(|stamp| Identity::Etcd(stamp.id.clone())) {
            let holds = if found.is_some() { "another hub's data" } else { "no data" };
            let prefix = String::from_utf8_lossy(&self.all.0);
            return Err(data_dir.mismatch(
                &format!("was used before, but this etcd has {holds} under {prefix}"),
                "check --etcd-servers and --etcd-prefix, or run `flotilla restore`",
            ));
        }
        let key_file = data_dir.file(encryption::FILE_NAME);
        let brought_a_key = encryption_config.is_some() || key_file.exists();
        let keyring = Keyring::load(data_dir, encryption_config, found.is_none())?;
        if let Some(stamp) = found {
            return Ok((stamp, keyring));
        }
        let (stamp, is_ours) = self.initialize(client).await?;
        if !is_ours && !brought_a_key {
            fs::remove_file(&key_file)?;
            bail!("another replica has just set this etcd up: copy its encryption key to {}", key_file.display());
        }
        Ok((stamp, keyring))
    }

    /// The stamp, if there is data, and whether a replica leads.
    pub async fn inspect(&self, client: &Client) -> anyhow::Result<(Option<Stamp>, bool)> {
        let reply = client.read(&[&self.format, &self.leader]).await;
        let reply = reply
            .context("cannot reach etcd: check --etcd-servers, --etcd-cafile, --etcd-certfile and --etcd-keyfile")?;
        let stamp = reply.found(&self.format).map(|kv| Stamp::parse(&kv.value)).transpose()?;
        Ok((stamp, reply.found(&self.leader).is_some()))
    }

    /// Returns the stamp in force, and whether this call wrote it.
    async fn initialize(&self, client: &Client) -> anyhow::Result<(Stamp, bool)> {
        let stamp = Stamp::new(uuid::Uuid::new_v4().to_string(), Some(0));
        let request = TxnRequest {
            compare: vec![Compare::revision(&self.format, 0)],
            success: vec![Operation::put(&self.format, stamp.bytes.clone()), Operation::put(&self.head, Bytes::new())],
            failure: vec![Operation::get(&self.format)],
        };
        let reply = client.write(request).await?;
        Ok((reply.found(&self.format).map_or(Ok(stamp), |kv| Stamp::parse(&kv.value))?, reply.succeeded))
    }
}
