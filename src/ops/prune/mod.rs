//! Removes bindings whose policy is gone, and copies that were left behind.

pub mod bindings;
pub mod copies;

/// The hub writes statuses to the same objects.
const TRIES: usize = 10;
