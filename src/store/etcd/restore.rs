//! Replaces a hub's data in etcd. That takes many transactions, so until the last the format key says that a restore
//! is under way: no replica starts on half of the data, and any that still runs stops serving.

use anyhow::{Context, ensure};
use bytes::Bytes;
use flotilla_api::key::Revision;
use tokio::time::timeout;

use super::EtcdOptions;
use super::client::Client;
use super::election::{SILENCE, is_silent};
use super::layout::Layout;
use super::stamp::Stamp;
use super::wire::{Compare, Operation, TxnRequest};
use crate::MAX_VALUE_BYTES;
use crate::data_dir::{DataDir, Identity};
use crate::record::Row;

/// etcd takes up to 128 operations in a transaction.
const BATCH_ROWS: usize = 100;

pub(crate) struct Target {
    client: Client,
    layout: Layout,
    found: Option<Stamp>,
}

impl Target {
    pub async fn inspect(options: &EtcdOptions) -> anyhow::Result<Self> {
        let (client, layout) = (Client::new(options)?, Layout::new(&options.prefix)?);
        let (found, mut is_led) = layout.inspect(&client).await?;
        if is_led {
            // A leader that was killed leaves its key, and there is no rival to take it away.
            let lease = layout.read(&client).await?.lease;
            if timeout(2 * SILENCE, is_silent(&client, lease, || true)).await == Ok(true) {
                is_led = client.revoke(lease).await.is_err();
            }
        }
        ensure!(!is_led, "a replica is serving from this etcd: stop every `flotilla serve`, and wait a few seconds");
        Ok(Self { client, layout, found })
    }

    pub fn has_data(&self) -> bool {
        self.found.as_ref().is_some_and(|stamp| !stamp.is_restoring())
    }

    /// Afterwards every revision is above `base`.
    pub async fn restore(self, data_dir: &DataDir, rows: &[Row], base: Revision) -> anyhow::Result<()> {
        // The other replicas' directories know the hub by one of these.
        let id = match (&self.found, data_dir.identity()) {
            (Some(stamp), _) => stamp.id.clone(),
            (None, Ok(Some(Identity::Etcd(id)))) => id,
            _ => uuid::Uuid::new_v4().to_string(),
        };
        let (restoring, done) = (Stamp::new(id.clone(), None), Stamp::new(id.clone(), Some(base.0)));
        let write = async {
            let Layout { format, head, leader, objects, .. } = &self.layout;
            let begin = vec![Operation::put(format, restoring.bytes.clone()), Operation::delete_range(objects)];
            // Each later step needs the format key to be as the first left it, which a second restore would change.
            let began = self.step(Compare::revision(leader, 0), begin).await?;
            let step = |operations| self.step(Compare::revision(format, began), operations);
            let (mut batch, mut bytes) = (Vec::new(), 0);
            for row in rows {
                let key = self.layout.object(&row.path);
                let size = key.len() + row.value.len();
                if batch.len() == BATCH_ROWS || bytes + size > MAX_VALUE_BYTES {
                    step(std::mem::take(&mut batch)).await?;
                    bytes = 0;
                }
                bytes += size;
                batch.push(Operation::put(&key, row.value.clone()));
            }
            step(batch).await?;
            step(vec![Operation::put(format, done.bytes), Operation::put(head, Bytes::new())]).await
        };
        write.await.context("the restore did not finish, and no replica will start until it has: run it again")?;
        data_dir.record(&Identity::Etcd(id))
    }

    async fn step(&self, condition: Compare, success: Vec<Operation>) -> anyhow::Result<u64> {
        let reply = self.client.write(TxnRequest { compare: vec![condition], success, failure: Vec::new() }).await?;
        ensure!(reply.succeeded, "another process is using this etcd prefix");
        Ok(reply.revision())
    }
}
