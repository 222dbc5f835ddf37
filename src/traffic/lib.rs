//! The data planes: the L4 proxy, the HTTP ingress, and the back ends that both learn from the hub.
//!
//! They are a crate of their own so that a release compiles them for speed, and the rest for size.

pub mod backends;
mod compact;
pub mod ingress;
pub mod monitor;
pub mod proxy;
mod report;
