//! Loads a backup into a store that no replica is using. Nothing is written until every object has been read.
//!
//! Objects get new revisions, beyond any that the hub can have reached since. So clients list anew rather than keep
//! what they have, and members accept Works that they would otherwise take for outdated.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bytes::Bytes;
use flotilla_api::json::Json;
use flotilla_api::key::Revision;
use flotilla_api::object::Object;
use flotilla_api::well_known::CLUSTERS;
use flotilla_api::{revocation, time};
use flotilla_plan::restore::{self, Treatment};
use serde_json::Value;

use super::Backup;
use crate::data_dir::DataDir;
use crate::encryption::Keyring;
use crate::record::{self, Reader, Row};
use crate::{Options, embedded, etcd};

/// The least that revisions jump by, in case the clock is wrong.
const MIN_JUMP: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Restore {
    /// Whether the store's present data may be overwritten.
    pub replace: bool,
    /// The `EncryptionConfiguration` that the backup was made under, if the store's own lacks its keys.
    pub backup_key: Option<PathBuf>,
}

pub struct Restored {
    /// How many Works were being deleted. Whatever their members have under those names will stay there.
    pub spared: usize,
    /// How many clusters wait for a person's approval.
    pub held: usize,
    /// Where the embedded store's former file is now.
    pub set_aside: Option<PathBuf>,
}

impl Backup {
    /// Fails unless `keys`, which is laid out as a data directory, holds all that a restore needs beside it.
    pub fn check_keys(&self, keys: &Path) -> anyhow::Result<()> {
        for name in ["pki/ca.crt", "pki/ca.key", "pki/sa.key", "pki/front-proxy-ca.crt", "pki/front-proxy-ca.key"] {
            anyhow::ensure!(keys.join(name).is_file(), "{} has no {name}", keys.display());
        }
        let keyring = Keyring::for_reading(keys, &[])?;
        let read = |(path, stored): &(String, Bytes)| Reader::new(&keyring).read(path, self.revision, stored).map(drop);
        self.records.iter().try_for_each(read).with_context(|| format!("the keys in {} do not open it", keys.display()))
    }
}

impl Restore {
    pub async fn run(&self, backup: &Backup, options: &Options) -> anyhow::Result<Restored> {
        let config = options.encryption_config.as_deref();
        let (objects, spared) = self.read(backup, &options.data_dir, config)?;
        let held = objects.iter().filter(|object| object.key.collection == CLUSTERS).count();
        let data_dir = DataDir::lock(&options.data_dir)?;
        let etcd = match &options.etcd {
            Some(etcd) => Some(etcd::Target::inspect(etcd).await?),
            None => None,
        };
        let database = data_dir.file(embedded::FILE_NAME);
        if !self.replace && etcd.as_ref().map_or(database.exists(), etcd::Target::has_data) {
            bail!("the store already holds a hub's data: pass --replace to overwrite it");
        }

        let keyring = Keyring::load(&data_dir, config, true)?;
        // No hub commits a million times a second, so the clock is ahead of every earlier restore's revisions too.
        let clock = jiff::Timestamp::now().as_microsecond().try_into().unwrap_or_default();
        let base = Revision((backup.revision.0 + MIN_JUMP).max(clock));
        let set_aside = database.exists().then(|| data_dir.file(&format!("{}.before-{base}", embedded::FILE_NAME)));
        if let Some(set_aside) = &set_aside {
            // A link, so that a crash never leaves the directory without a database.
            fs::hard_link(&database, set_aside).with_context(|| format!("cannot create {}", set_aside.display()))?;
        }
        embedded::Reserve::of(&data_dir).release();
        let (is_embedded, restored) = match etcd {
            None => (true, embedded::restore(&data_dir, &keyring, &objects, base)),
            Some(etcd) => {
                let seal = |object: &Object| {
                    let path = record::path(&object.key);
                    Row { value: keyring.seal(&object.key, &path, &object.stored().into()), path }
                };
                (false, etcd.restore(&data_dir, &Vec::from_iter(objects.iter().map(seal)), base).await)
            }
        };
        match (&set_aside, &restored) {
            (Some(_), Ok(())) if !is_embedded => fs::remove_file(&database)?,
            // The old database has not been replaced, and a second name would keep its room from ever being freed.
            (Some(set_aside), Err(_)) if fs::metadata(set_aside)?.nlink() > 1 => fs::remove_file(set_aside)?,
            _ => {}
        }
        restored?;
        Ok(Restored { spared, held, set_aside })
    }

    /// Every object, made safe to start on, and how many were dropped for that.
    fn read(&self, backup: &Backup, data_dir: &Path, config: Option<&Path>) -> anyhow::Result<(Vec<Object>, usize)> {
        let keyring =
            Keyring::for_reading(data_dir, &Vec::from_iter(config.into_iter().chain(self.backup_key.as_deref())))?;
        let mut objects = Vec::new();
        for (path, stored) in &backup.records {
            let object = Reader::new(&keyring).read(path, backup.revision, stored).context(
                "cannot read the backup; if a key is missing, give --backup-key the encryption.yaml of the hub that made it",
            )?;
            objects.push(object);
        }
        let made = |key, value: &Value| Object::new(key, backup.revision, &serde_json::to_vec(value)?);
        let mut plain = Vec::new();
        for (object, treatment) in objects.iter().zip(restore::treat(&objects, &time::format(backup.taken))) {
            match treatment {
                Treatment::Keep => plain.push(Object::clone(object)),
                Treatment::Replace(value) => plain.push(made(object.key.clone(), &value)?),
                Treatment::Drop => {}
            }
        }
        let dropped = objects.len() - plain.len();
        let key = revocation::key();
        let mut revoked =
            objects.iter().find(|object| object.key == key).map_or_else(revocation::empty, |it| it.value());
        revoked.unset(&["metadata", "resourceVersion"]);
        revoked.set(&["metadata", "uid"], uuid::Uuid::new_v4().to_string());
        revoked.set(&["metadata", "creationTimestamp"], time::now());
        revoked.set(&["data", revocation::RESTORED], time::now());
        plain.retain(|other| other.key != key);
        plain.push(made(key, &revoked)?);
        Ok((plain, dropped))
    }
}
