//! What routes are made of, and what outlasts a table: back ends, counters, certificates and TLS sessions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::Owner;
use crate::ingress::Settings;
use crate::ingress::backends::Backends;
use crate::ingress::meters::Meters;
use crate::ingress::secrets::Secrets;
use crate::ingress::tls::Connectors;

pub struct Stock {
    pub settings: Arc<Settings>,
    pub backends: Backends,
    pub secrets: Secrets,
    pub connectors: Connectors,
    owners: HashMap<Arc<str>, Arc<Owner>>,
}

impl Stock {
    pub fn new(settings: Arc<Settings>, meters: Meters) -> Self {
        let backends = Backends::new(meters);
        Self {
            settings,
            backends,
            secrets: Secrets::default(),
            connectors: Connectors::default(),
            owners: HashMap::new(),
        }
    }

    pub fn owner(&mut self, name: &str) -> Arc<Owner> {
        let new = |name: &Arc<str>| Arc::new(Owner::new(name.clone()));
        self.owners.entry(name.into()).or_insert_with_key(new).clone()
    }

    /// Says whether the directory of back ends has changed.
    pub fn forget_unused(&mut self) -> bool {
        let now = Instant::now();
        self.owners.retain(|_, owner| Arc::strong_count(owner) > 1);
        self.owners.values().for_each(|owner| owner.limiter.forget_settled(now));
        self.connectors.forget_unused();
        self.backends.forget_unused()
    }
}
