//! The shape of a name that Kubernetes makes from `generateName`: a stem, and some random letters.

/// Without vowels they spell no words. A ReplicaSet's hash is written in them too.
pub const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
pub const RANDOM_LETTERS: usize = 5;
/// A longer one is cut, so that the whole name fits in a label.
pub const LONGEST_STEM: usize = 63 - RANDOM_LETTERS;
