//! Faults: leadership.
