//! Faults: load.
