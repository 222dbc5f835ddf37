//! The flags of the audit log, under kube-apiserver's names.

use std::path::PathBuf;

use flotilla_apiserver::AuditOptions;

const DEFAULT_MAX_MEBIBYTES: u32 = 100;

#[derive(clap::Args)]
pub struct Audit {
    /// A Kubernetes audit policy, which says what to log
    #[arg(long, value_name = "FILE", requires = "audit_log_path")]
    audit_policy_file: Option<PathBuf>,

    /// Where to write the audit log; - is standard output
    #[arg(long, value_name = "FILE", requires = "audit_policy_file")]
    audit_log_path: Option<PathBuf>,

    /// The size at which the log is rotated. 0 means never [default: 100]
    #[arg(long, value_name = "MIB", requires = "audit_log_path")]
    audit_log_maxsize: Option<u32>,

    /// How many rotated logs to keep [default: all]
    #[arg(long, value_name = "N", requires = "audit_log_path")]
    audit_log_maxbackup: Option<u32>,

    /// For how many days to keep rotated logs [default: for good]
    #[arg(long, value_name = "DAYS", requires = "audit_log_path")]
    audit_log_maxage: Option<u32>,
}

impl Audit {
    pub fn into_options(self) -> Option<AuditOptions> {
        Some(AuditOptions {
            policy_file: self.audit_policy_file?,
            log_path: self.audit_log_path?,
            max_bytes: u64::from(self.audit_log_maxsize.unwrap_or(DEFAULT_MAX_MEBIBYTES)) << 20,
            max_backups: self.audit_log_maxbackup.unwrap_or_default(),
            max_days: self.audit_log_maxage.unwrap_or_default(),
        })
    }
}
