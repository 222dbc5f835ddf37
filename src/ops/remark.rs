//! What an operation tells the user on its way, and that is no part of its result.

use std::fmt;

pub enum Remark {
    Note(String),
    Warning(String),
}

/// Shows a remark at once, so that it is not lost if the operation then fails.
pub type Tell = fn(Remark);

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Note(text) => write!(f, "note: {text}"),
            Self::Warning(text) => write!(f, "warning: {text}"),
        }
    }
}
