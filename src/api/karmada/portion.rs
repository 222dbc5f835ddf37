//! A number of clusters, written as a count or as a percentage of some whole. Not in Karmada.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Portion {
    Count(i32),
    /// Such as `10%`.
    Percentage(String),
}

impl Portion {
    /// Rounded down, since each portion is a limit on harm. A malformed one, as a binding written by hand may have, is 0.
    pub fn of(&self, whole: usize) -> usize {
        match self {
            Self::Count(count) => usize::try_from(*count).unwrap_or(0),
            Self::Percentage(text) => whole * percent(text).unwrap_or(0) / 100,
        }
    }
}

/// The number in `0%` to `100%`.
pub fn percent(text: &str) -> Option<usize> {
    let digits = text.strip_suffix('%').filter(|digits| digits.bytes().all(|digit| digit.is_ascii_digit()))?;
    digits.parse().ok().filter(|percent| *percent <= 100)
}

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => count.fmt(f),
            Self::Percentage(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_portion_rounds_down_and_is_stored_as_it_was_written() {
        for (written, whole, expected) in [
            (json!(3), 1000, 3),
            (json!(-1), 10, 0),
            (json!("10%"), 1000, 100),
            (json!("10%"), 19, 1),
            (json!("10%"), 9, 0),
            (json!("100%"), 7, 7),
            (json!("101%"), 7, 0),
            (json!("+50%"), 8, 0),
            (json!("5"), 8, 0),
        ] {
            let portion: Portion = from_value(written.clone()).unwrap();
            assert_eq!((portion.of(whole), json!(portion)), (expected, written));
        }
    }
}
