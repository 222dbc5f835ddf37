//! What a pull agent and its hub agree on: who the agent is, and the two paths where it gets its certificates.
//!
//! A certificate cannot be revoked, so it names one registration of a cluster, and counts only while the Cluster does too.

use serde::{Deserialize, Serialize};

/// `POST` an [`Application`], with a bootstrap token.
pub const REGISTER_PATH: &str = "/flotilla/register";
/// For agents: `GET` a [`Welcome`], or `POST` a [`Renewal`].
pub const AGENT_PATH: &str = "/flotilla/agent";

/// On a Cluster, the ID of the registration whose certificates count.
pub const REGISTRATION: &str = "flotilla.io/registration";

/// Followed by its cluster's name, an agent's user name.
pub const USER_PREFIX: &str = "flotilla:agent:";
pub const AGENTS: &str = "flotilla:agents";
/// Followed by the ID, the group of one registration.
pub const REGISTRATION_PREFIX: &str = "flotilla:registration:";

/// The group of the tokens that may register clusters. `karmadactl token create` gives the same.
pub const REGISTRARS: &str = "system:bootstrappers:karmada:default-cluster-token";
/// Followed by a cluster's name, the group of a token that registers that one only, once, even if it exists.
pub const RESERVATION_PREFIX: &str = "system:bootstrappers:flotilla:cluster:";

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Application {
    pub name: String,
    /// The UID of the member's `kube-system`.
    pub id: String,
    pub provider: Option<String>,
    pub region: Option<String>,
    pub zones: Vec<String>,
    /// A certificate request in PEM, of which only the key counts.
    pub request: String,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    pub request: String,
}

/// The answer to an application or a renewal, in PEM.
#[derive(Deserialize, Serialize)]
pub struct Issued {
    pub certificate: String,
    pub authorities: String,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    /// What marks the hub's copies.
    pub hub_id: String,
    /// The CAs to trust, in PEM.
    pub authorities: String,
}
