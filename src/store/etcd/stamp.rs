//! The value of the format key: `FORMAT ID OFFSET`, or `FORMAT ID restoring` while a restore is under way.
//!
//! The ID tells this hub's data from any other. The offset is added to etcd's revisions to give ours, which is how a
//! restore makes them jump: etcd has no call for that.

use anyhow::{Context, bail};
use bytes::Bytes;
use flotilla_api::key::Revision;

use crate::record;

const RESTORING: &str = "restoring";

pub struct Stamp {
    pub id: String,
    pub bytes: Bytes,
    /// `None` while a restore is under way.
    offset: Option<u64>,
}

impl Stamp {
    pub fn new(id: String, offset: Option<u64>) -> Self {
        let last = offset.map_or(RESTORING.into(), |offset| offset.to_string());
        Self { bytes: format!("{} {id} {last}", record::FORMAT).into(), id, offset }
    }

    pub fn parse(bytes: &Bytes) -> anyhow::Result<Self> {
        const FOREIGN: &str = "the data under --etcd-prefix is not flotilla's: choose another prefix";
        let words: Vec<_> = str::from_utf8(bytes).unwrap_or_default().split(' ').collect();
        record::check_format(words[0].parse().ok().context(FOREIGN)?, record::FORMAT)?;
        let (id, offset) = match words[1..] {
            [id, RESTORING] => (id, None),
            [id, offset] => (id, Some(offset.parse().ok().context(FOREIGN)?)),
            _ => bail!(FOREIGN),
        };
        Ok(Self { id: id.into(), bytes: bytes.clone(), offset })
    }

    pub fn is_restoring(&self) -> bool {
        self.offset.is_none()
    }

    pub fn ours(&self, etcd_revision: u64) -> Revision {
        Revision(etcd_revision.saturating_add(self.offset.unwrap_or_default()))
    }

    pub fn theirs(&self, revision: Revision) -> u64 {
        revision.0.saturating_sub(self.offset.unwrap_or_default())
    }
}
