//! What `flotilla status` prints. Scripts read its JSON, so a field's name and meaning stay. What is unknown is null.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::text::table;

#[derive(Serialize)]
pub struct Report {
    pub replicas: Vec<ReplicaRow>,
    pub etcd: Vec<EtcdRow>,
    pub members: Vec<MemberRow>,
    pub certificates: Vec<CertificateRow>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct ReplicaRow {
    pub name: String,
    pub url: String,
    pub state: &'static str,
    pub leads: Option<bool>,
    pub proxy: &'static str,
    pub version: Option<String>,
}

#[derive(Serialize)]
pub struct EtcdRow {
    pub url: String,
    pub state: &'static str,
    pub leads: Option<bool>,
    pub bytes: Option<u64>,
    pub version: Option<String>,
}

#[derive(Serialize)]
pub struct MemberRow {
    pub name: String,
    pub mode: String,
    pub ready: String,
    pub version: Option<String>,
}

/// Of all the replicas' copies of a file, the first to expire.
#[derive(Serialize)]
pub struct CertificateRow {
    pub file: String,
    pub expires: Timestamp,
    pub replica: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = |leads: &Option<bool>| leads.map_or("", |leads| if leads { "leader" } else { "follower" });
        let replicas = self.replicas.iter().map(|ReplicaRow { name, url, state, leads, proxy, version }| {
            row([name, url, state, role(leads), proxy, version.as_deref().unwrap_or_default()])
        });
        let etcd = self.etcd.iter().map(|EtcdRow { url, state, leads, bytes, version }| {
            let size = bytes.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))).unwrap_or_default();
            row([url, state, role(leads), &size, version.as_deref().unwrap_or_default()])
        });
        let members = self.members.iter().map(|MemberRow { name, mode, ready, version }| {
            row([name, mode, ready, version.as_deref().unwrap_or_default()])
        });
        let certificates = self
            .certificates
            .iter()
            .map(|CertificateRow { file, expires, replica }| row([file, &expires.strftime("%F").to_string(), replica]));
        let tables = [
            table(["REPLICA", "URL", "STATE", "ROLE", "PROXY", "VERSION"], replicas),
            table(["ETCD", "STATE", "ROLE", "SIZE", "VERSION"], etcd),
            table(["MEMBER", "MODE", "READY", "VERSION"], members),
            table(["CERTIFICATE", "FIRST TO EXPIRE", "ON"], certificates),
        ];
        f.write_str(&Vec::from_iter(tables.into_iter().filter(|table| table.lines().count() > 1)).join("\n"))
    }
}

fn row<const N: usize>(cells: [&str; N]) -> [String; N] {
    cells.map(Into::into)
}
