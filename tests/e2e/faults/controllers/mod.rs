//! The hub crashes after each write of each flow, and hears stale, missed and repeated events.
//!
//! Each flow must end as it does without faults (`state`), and do no harm in a member on its way (`history`).
//! `sweep` runs the real controllers and agents on a paused clock, against a model of two members. `real`
//! runs the binary against real ones, with fewer crashes.

mod flows;
mod fuse;
mod history;
mod link;
mod model;
mod planted;
mod races;
mod real;
mod simulation;
mod state;
mod sweep;
