//! etcd's messages, as generated from `proto/etcd.proto`, with short ways to build and read them.

use bytes::Bytes;

pub use self::generated::*;

#[allow(dead_code, reason = "the build makes servers too, for the estimator's sake")]
mod generated {
    tonic::include_proto!("etcdserverpb");
}

impl Compare {
    /// The key was last written at `revision`, or is absent if that is 0.
    pub fn revision(key: &Bytes, revision: u64) -> Self {
        let operand = Some(compare::Operand::ModRevision(revision));
        Self { target: compare::Target::Mod.into(), key: key.clone(), operand }
    }

    pub fn value(key: &Bytes, value: &Bytes) -> Self {
        let operand = Some(compare::Operand::Value(value.clone()));
        Self { target: compare::Target::Value.into(), key: key.clone(), operand }
    }
}

impl Operation {
    pub fn get(range: &(Bytes, Bytes)) -> Self {
        Self { request: Some(operation::Request::Range(RangeRequest::of(range))) }
    }

    pub fn put(key: &Bytes, value: Bytes) -> Self {
        Self::put_leased(key, value, 0)
    }

    pub fn put_leased(key: &Bytes, value: Bytes, lease: i64) -> Self {
        let put = PutRequest { key: key.clone(), value, lease };
        Self { request: Some(operation::Request::Put(put)) }
    }

    pub fn delete(key: &Bytes) -> Self {
        Self::delete_range(&(key.clone(), Bytes::new()))
    }

    pub fn delete_range(range: &(Bytes, Bytes)) -> Self {
        let (key, range_end) = range.clone();
        Self { request: Some(operation::Request::Delete(DeleteRequest { key, range_end })) }
    }
}

impl TxnResponse {
    pub fn revision(&self) -> u64 {
        self.header.map_or(0, |header| header.revision)
    }

    /// What the transaction's gets found.
    pub fn found(&self) -> impl Iterator<Item = &KeyValue> {
        self.outcomes.iter().filter_map(|outcome| outcome.range.as_ref()).flat_map(|range| &range.kvs)
    }
}

impl RangeRequest {
    pub fn of(range: &(Bytes, Bytes)) -> Self {
        let (key, range_end) = range.clone();
        Self { key, range_end, ..Self::default() }
    }
}
