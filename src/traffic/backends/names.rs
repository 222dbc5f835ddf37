//! The addresses of load balancers that go by a host name. A lookup never blocks, and one that fails changes nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

const REFRESH: Duration = Duration::from_secs(10);

pub(super) struct Names {
    known: Mutex<HashMap<String, Name>>,
    changed: Arc<Notify>,
}

struct Name {
    addresses: Arc<Mutex<Vec<IpAddr>>>,
    is_used: bool,
    _task: AbortOnDropHandle<()>,
}

impl Names {
    pub fn new(changed: Arc<Notify>) -> Self {
        Self { known: Mutex::default(), changed }
    }

    /// A name that is new has none yet. `changed` hears when it has.
    pub fn addresses(&self, host: &str) -> Vec<IpAddr> {
        if let Ok(address) = host.parse() {
            return vec![address];
        }
        let mut known = self.known.lock();
        let name = known.entry(host.into()).or_insert_with(|| {
            let addresses = Arc::<Mutex<Vec<IpAddr>>>::default();
            let task = tokio::spawn(refresh(host.into(), addresses.clone(), self.changed.clone()));
            Name { addresses, is_used: true, _task: AbortOnDropHandle::new(task) }
        });
        name.is_used = true;
        name.addresses.lock().clone()
    }

    /// Stops looking up the names that nobody has asked for since the last call.
    pub fn forget_unused(&self) {
        self.known.lock().retain(|_, name| std::mem::take(&mut name.is_used));
    }
}

async fn refresh(host: String, addresses: Arc<Mutex<Vec<IpAddr>>>, changed: Arc<Notify>) {
    loop {
        match tokio::net::lookup_host((host.as_str(), 0)).await {
            Ok(found) => {
                let mut found: Vec<_> = found.map(|address| address.ip()).filter(is_elsewhere).collect();
                found.sort();
                if std::mem::replace(&mut *addresses.lock(), found.clone()) != found {
                    changed.notify_one();
                }
            }
            Err(error) => tracing::warn!(host, %error, "cannot look up a back end"),
        }
        tokio::time::sleep(REFRESH).await;
    }
}

/// A member chooses its balancer's name. That must not lead to this machine, or to a cloud's metadata service.
pub(super) fn is_elsewhere(address: &IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !(address.is_loopback() || address.is_unspecified() || address.is_link_local()),
        IpAddr::V6(address) => !(address.is_loopback() || address.is_unspecified() || address.is_unicast_link_local()),
    }
}
