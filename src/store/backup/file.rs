//! The layout of a backup. Numbers are 64 bits, big-endian.
//!
//! | Part | Content |
//! |---|---|
//! | Head | `flotilla backup\n`, the format version, the revision, and the Unix time |
//! | Each object | Its path and its stored value, each after its length |
//! | Tail | The SHA-256 of all that comes before |

use std::io::Read;

use anyhow::{Context as _, bail, ensure};
use aws_lc_rs::digest::{self, Context, SHA256, SHA256_OUTPUT_LEN};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use flotilla_api::key::Revision;
use jiff::Timestamp;

use crate::record;

const MAGIC: &[u8] = b"flotilla backup\n";

/// A backup that is whole and undamaged.
pub struct Backup {
    pub revision: Revision,
    pub taken: Timestamp,
    /// Paths and stored values.
    pub(super) records: Vec<(String, Bytes)>,
}

pub struct Encoder {
    buffer: BytesMut,
    checksum: Context,
}

impl Backup {
    pub fn parse(bytes: Bytes) -> anyhow::Result<Self> {
        ensure!(!bytes.is_empty(), "it is empty");
        ensure!(bytes.starts_with(MAGIC) || MAGIC.starts_with(&bytes), "it is not a file that `flotilla backup` wrote");
        // Before the checksum, which a newer format may compute differently.
        record::check_format(
            bytes.get(MAGIC.len()..).and_then(|mut rest| rest.try_get_u64().ok()).unwrap_or_default(),
            record::FORMAT,
        )
        .context("it is damaged, or too new")?;
        let Some((content, _)) = bytes
            .split_last_chunk::<SHA256_OUTPUT_LEN>()
            .filter(|(content, checksum)| digest::digest(&SHA256, content).as_ref() == *checksum)
        else {
            bail!("it is cut off or damaged: its checksum does not match");
        };
        Self::read(bytes.slice_ref(content)).context("it is malformed")
    }

    /// Checks the file at `path` against its checksum, with little memory.
    pub fn verify(path: &std::path::Path) -> anyhow::Result<()> {
        let mut file = std::fs::File::open(path)?;
        let length = file.metadata()?.len().checked_sub(SHA256_OUTPUT_LEN as u64).context("it is cut off")?;
        let (mut content, mut sum, mut chunk) = (Read::take(&file, length), Context::new(&SHA256), vec![0; 1 << 16]);
        while let read @ 1.. = content.read(&mut chunk)? {
            sum.update(&chunk[..read]);
        }
        let mut recorded = [0; SHA256_OUTPUT_LEN];
        file.read_exact(&mut recorded)?;
        ensure!(sum.finish().as_ref() == recorded, "it is damaged: its checksum does not match");
        Ok(())
    }

    pub fn objects(&self) -> usize {
        self.records.len()
    }

    fn read(mut rest: Bytes) -> Option<Self> {
        take(&mut rest, MAGIC.len() + size_of::<u64>())?;
        let revision = Revision(rest.try_get_i64().ok()?.try_into().ok()?);
        let taken = Timestamp::from_second(rest.try_get_i64().ok()?).ok()?;
        let mut records = Vec::new();
        while !rest.is_empty() {
            let mut field = || rest.try_get_u64().ok().and_then(|len| take(&mut rest, len.try_into().ok()?));
            records.push((String::from_utf8(field()?.into()).ok()?, field()?));
        }
        Some(Self { revision, taken, records })
    }
}

impl Encoder {
    pub fn new(revision: Revision, taken: Timestamp) -> Self {
        let mut buffer = BytesMut::from(MAGIC);
        buffer.put_u64(record::FORMAT);
        buffer.put_u64(revision.0);
        buffer.put_i64(taken.as_second());
        Self { buffer, checksum: Context::new(&SHA256) }
    }

    pub fn add(&mut self, path: &str, value: &[u8]) {
        for field in [path.as_bytes(), value] {
            self.buffer.put_u64(field.len() as u64);
            self.buffer.put_slice(field);
        }
    }

    pub fn pending(&self) -> usize {
        self.buffer.len()
    }

    /// The bytes that have not been taken yet.
    pub fn take(&mut self) -> Bytes {
        self.checksum.update(&self.buffer);
        self.buffer.split().freeze()
    }

    pub fn finish(mut self) -> Bytes {
        self.checksum.update(&self.buffer);
        self.buffer.put_slice(self.checksum.finish().as_ref());
        self.buffer.freeze()
    }
}

fn take(rest: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= rest.len()).then(|| rest.split_to(len))
}
