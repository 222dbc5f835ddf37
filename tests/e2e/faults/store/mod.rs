//! Faults: store.
