//! HTTP/1.1 messages, as bytes. No I/O.
//!
//! Nothing that frames a message is passed on as it came: it is read strictly, and written anew. What could be read in
//! two ways is refused, so a back end cannot take one request for two.

mod body;
mod changes;
mod fields;
mod forwarded;
mod refusal;
mod request;
mod response;

use std::mem::MaybeUninit;

use httparse::Header;

pub use self::body::Body;
pub use self::changes::{Changes, Outbound, is_editable};
pub use self::fields::put as put_field;
pub use self::forwarded::Client;
pub use self::refusal::Refusal;
pub use self::request::{Request, refuse_dots};
pub use self::response::Response;

/// Of a request or status line together with its headers.
pub const MAX_HEAD_BYTES: usize = 32 * 1024;
pub const MAX_HEADERS: usize = 100;

/// Room on the stack for the headers of one message.
pub type Slots<'a> = [MaybeUninit<Header<'a>>; MAX_HEADERS];

pub fn slots<'a>() -> Slots<'a> {
    [const { MaybeUninit::uninit() }; MAX_HEADERS]
}

#[cfg(test)]
mod tests;
