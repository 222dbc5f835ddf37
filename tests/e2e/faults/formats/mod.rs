//! Faults: formats.
