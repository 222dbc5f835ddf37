//! What a failed call to etcd means. Its codes are too coarse for that, so this reads its messages, as etcd's own
//! client does. They are the same from 3.4 to 3.6.

use std::error::Error;

use tonic::Status;

use crate::StoreError;

const NO_LEADER: &str = "etcdserver: no leader";
const LEADER_CHANGED: &str = "etcdserver: leader changed";
/// A member gives these to a transaction only before it has proposed it.
const TURNED_AWAY: [&str; 4] = [
    NO_LEADER,
    "etcdserver: too many requests",
    "etcdserver: not capable",
    "etcdserver: rpc not supported for learner",
];

/// The deepest cause, since the layers above it say only "transport error".
pub fn describe(status: &Status) -> String {
    causes(status).last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// The errors that every endpoint would give.
pub fn refusal(status: &Status) -> Option<StoreError> {
    let says = |text| status.message().contains(text);
    if says("database space exceeded") {
        Some(StoreError::Full)
    } else if says("request is too large") || says("larger than max") {
        Some(StoreError::TooLarge)
    } else {
        None
    }
}

/// Whether the call has certainly changed nothing.
pub fn was_unsent(status: &Status) -> bool {
    TURNED_AWAY.contains(&status.message())
        || causes(status).any(|cause| {
            cause.is::<tonic::ConnectError>() || cause.downcast_ref().is_some_and(hyper::Error::is_canceled)
        })
}

pub fn is_election(why: &str) -> bool {
    why.contains(NO_LEADER) || why.contains(LEADER_CHANGED)
}

pub fn is_compacted(status: &Status) -> bool {
    status.message() == "etcdserver: mvcc: required revision has been compacted"
}

fn causes(status: &Status) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(status.source(), |&error| error.source())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_sent_again_only_if_it_cannot_have_been_proposed() {
        for (message, unsent) in [
            ("etcdserver: no leader", true),
            ("etcdserver: too many requests", true),
            ("etcdserver: rpc not supported for learner", true),
            ("etcdserver: leader changed", false),
            ("etcdserver: server stopped", false),
            ("etcdserver: request timed out", false),
            ("etcdserver: request timed out, possibly due to previous leader failure", false),
        ] {
            assert_eq!(was_unsent(&Status::unavailable(message)), unsent, "{message}");
        }
    }
}
