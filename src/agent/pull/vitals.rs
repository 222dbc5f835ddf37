//! What an agent says of itself on its own port.

use std::sync::LazyLock;

use flotilla_metrics::register;
use prometheus_client::metrics::gauge::Gauge;

pub(super) struct Vitals {
    pub hub_up: Gauge,
    pub standby: Gauge,
}

pub(super) static VITALS: LazyLock<Vitals> = LazyLock::new(|| Vitals {
    hub_up: register("flotilla_agent_hub_up", "Whether the hub took the last heartbeat"),
    standby: register("flotilla_agent_standby", "1 while another agent holds the member's Lease"),
});

/// Why the agent is not ready. One that stands by is, or no rollout could replace the one that leads.
pub fn obstacle() -> Option<&'static str> {
    (VITALS.hub_up.get() + VITALS.standby.get() == 0).then_some("waiting for the hub, or for the Lease in the member")
}

/// Says that the hub is not in touch, once the heartbeats have ended.
pub(super) struct Beating;

impl Drop for Beating {
    fn drop(&mut self) {
        VITALS.hub_up.set(0);
    }
}
