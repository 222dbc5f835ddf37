//! Faults: members.
