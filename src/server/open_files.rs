//! Whether the fleet fits in the limit on open files. Each push-mode member takes a connection for each kind that is
//! watched there, and for each request in flight.

use rustix::process::{Resource, getrlimit};

/// A member with a few kinds in use, while it is busy.
const PER_MEMBER: u64 = 25;

/// Warns as the fleet grows past what the limit is sure to hold.
pub fn check(members: usize) {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return };
    if members as u64 == limit / PER_MEMBER + 1 {
        tracing::warn!(
            members,
            limit,
            "open files may run out: allow {PER_MEMBER} for each push-mode member, with LimitNOFILE or `ulimit -Hn`"
        );
    }
}
