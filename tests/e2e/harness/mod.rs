//! Starts hubs and real Kubernetes servers on loopback, and talks to them.
//!
//! Nothing outlives the test binary, however it ends. A failing test prints the logs of its
//! processes; `FLOTILLA_TEST_KEEP=1` keeps their whole directories too.

mod agent;
mod api;
mod browser;
mod cable;
mod etcd;
mod hub;
mod kubelet;
mod member;
mod pki;
mod process;
pub mod scene;
mod streams;
mod wait;

pub use self::agent::PullAgent;
pub use self::api::{APPLY, Api, JSON, JSON_PATCH, MERGE, Reply, STRATEGIC, block_on, collection_of, path_of};
pub use self::browser::{Browser, plain_http};
pub use self::cable::{Cable, Fault, Trap};
pub use self::etcd::Etcd;
pub use self::hub::{Backend, Hub, flotilla};
pub use self::kubelet::BAD_IMAGE;
pub use self::member::{KubeApiserver, Member, Members};
pub use self::pki::Pki;
pub use self::process::{Output, Process, free_port, run, scratch, unique};
pub use self::streams::StreamingPod;
pub use self::wait::{eventually, eventually_within, lasts};

/// Turns each named `fn(Backend)` into two tests, one for each store.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn embedded() {
                super::$test($crate::harness::Backend::Embedded);
            }

            #[test]
            fn etcd() {
                super::$test($crate::harness::Backend::Etcd);
            }
        }
    )+};
}
pub(crate) use on_both_stores;
