//! The first contact with etcd, which finds a hub's data or creates it. A directory that was used never starts empty.

use std::fs;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;

use super::client::Client;
use super::layout::Layout;
use super::stamp::Stamp;
use super::wire::{Compare, Operation, TxnRequest};
use crate::data_dir::{DataDir, Identity};
use crate::embedded;
use crate::encryption::{self, Keyring};

impl Layout {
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
        let state = self
            .read(client)
            .await
            .context("cannot reach etcd: check --etcd-servers, --etcd-cafile, --etcd-certfile and --etcd-keyfile")?;
        Ok((state.format.as_ref().map(Stamp::parse).transpose()?, state.term != 0))
    }

    /// Returns the stamp in force, and whether this call wrote it.
    async fn initialize(&self, client: &Client) -> anyhow::Result<(Stamp, bool)> {
        let stamp = Stamp::new(uuid::Uuid::new_v4().to_string(), Some(0));
        let request = TxnRequest {
            compare: vec![Compare::revision(&self.format, 0)],
            success: vec![Operation::put(&self.format, stamp.bytes.clone()), Operation::put(&self.head, Bytes::new())],
            failure: vec![Operation::get(&self.fixed)],
        };
        let reply = client.write(request).await?;
        Ok((self.state_in(&reply).format.as_ref().map_or(Ok(stamp), Stamp::parse)?, reply.succeeded))
    }
}
