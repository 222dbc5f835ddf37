//! Short, stable fingerprints. They are stored, so the hash and its length must not change.

use aws_lc_rs::digest::{SHA256, digest};
use serde::Serialize;

use crate::json;

/// 16 hex digits of the SHA-256 of a value's JSON.
pub fn of(value: &impl Serialize) -> String {
    let hash = digest(&SHA256, &json::to_vec(value).unwrap_or_default());
    format!("{:016x}", hash.as_ref().first_chunk().map_or(0, |first| u64::from_be_bytes(*first)))
}

/// A valid object name that starts like `stem`, and differs whenever `identity` does.
pub fn name(stem: &str, identity: &impl Serialize) -> String {
    format!("{}-{}", self::stem(stem), of(identity)).trim_start_matches('-').into()
}

/// What [`name`] keeps of its stem.
pub fn stem(text: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    String::from_iter(text.chars().map(plain).take(46)).trim_matches('-').into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_valid_and_never_change() {
        assert_eq!(super::name("Team:read", &"x"), "team-read-ba2df4903a2c14e8");
        assert_eq!(super::name("é", &"x"), "ba2df4903a2c14e8");
        assert_eq!(super::name(&"n".repeat(253), &"x").len(), 63);
    }
}
