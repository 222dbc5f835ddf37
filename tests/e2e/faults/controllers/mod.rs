//! Faults: controllers.
