//! Pull mode: an [`Agent`](crate::Agent) next to its member, which reaches the hub over HTTPS.
//!
//! Silence from the hub never removes anything. While the hub is away the agent keeps the copies as it last knew them,
//! and once the hub refuses its credential it leaves the member alone.

mod contact;
mod credential;
mod delivery;
mod election;
mod feed;
mod register;
mod remote;
mod renewal;
mod session;
mod storage;
mod trust;
mod vitals;

pub use self::election::Election;
pub use self::register::register;
pub use self::session::run;
pub use self::storage::{SECRET_NAME, Storage};
pub use self::trust::Pin;
pub use self::vitals::obstacle;
