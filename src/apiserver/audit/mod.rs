//! The audit log: Kubernetes' `audit.k8s.io/v1` events, one JSON line each, as a policy asks for them.
//!
//! Every request that the policy covers ends with an event, also one that its client abandons. No event holds the
//! content of a Secret or a token, whatever the policy says.

mod log;
mod policy;
mod trail;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use self::log::Log;
use self::policy::Policy;
pub(super) use self::trail::Trail;
use super::listener::Peer;
use super::pipeline::Request;

#[derive(Clone, Debug)]
pub struct AuditOptions {
    pub policy_file: PathBuf,
    /// `-` is standard output.
    pub log_path: PathBuf,
    /// The size at which the log is rotated. Zero means never.
    pub max_bytes: u64,
    /// How many rotated files to keep. Zero means all.
    pub max_backups: u32,
    /// For how many days to keep them. Zero means for good.
    pub max_days: u32,
}

pub(super) struct Audit {
    policy: Policy,
    log: Arc<Log>,
}

impl Audit {
    pub fn open(options: &AuditOptions) -> anyhow::Result<Self> {
        let AuditOptions { policy_file, log_path, .. } = options;
        let read = || Policy::parse(&std::fs::read(policy_file)?);
        let policy = read().with_context(|| format!("cannot use the audit policy {}", policy_file.display()))?;
        let log = Log::open(options).with_context(|| format!("cannot open the audit log {}", log_path.display()))?;
        Ok(Self { policy, log: Arc::new(log) })
    }

    /// Starts the trail of a request, before any impersonation; `None` if the policy leaves it out.
    pub fn begin(&self, request: &Request, peer: &Peer) -> Option<Trail> {
        let verdict = self.policy.verdict(&request.user, &request.action)?;
        Some(Trail::begin(self.log.clone(), verdict, request, peer))
    }
}
