//! Faults: meddler.
