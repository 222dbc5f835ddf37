//! Whether the fleet fits in the limit on open files. A push-mode member takes two connections. Behind a gateway
//! that lacks HTTP/2, it takes one for each kind that is watched there, and for each request in flight.

use rustix::process::{Resource, getrlimit};

/// The latter, with a few kinds in use, while it is busy.
const PER_MEMBER: u64 = 25;

/// Warns as the fleet grows past what the limit is sure to hold.
pub fn check(members: usize) {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return };
    if members as u64 == limit / PER_MEMBER + 1 {
        tracing::warn!(
            members,
            limit,
            "open files may run out: allow 2 for each push-mode member, or {PER_MEMBER} if it lacks HTTP/2, with LimitNOFILE or `ulimit -Hn`"
        );
    }
}
