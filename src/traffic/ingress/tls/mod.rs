//! TLS on both sides: from clients, and to back ends.

mod back;
mod front;

pub use self::back::{BackendTls, Connectors, Terms, Trust};
pub use self::front::{Acceptor, ClientCheck, Secured};
