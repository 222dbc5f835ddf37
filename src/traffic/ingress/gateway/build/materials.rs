//! The certificates and CAs that references lead to, with the standard's reason where one leads to none.

use std::sync::Arc;

use rustls::sign::CertifiedKey;

use crate::ingress::gateway::spec::{Fault, Reference};
use crate::ingress::gateway::world::{Purpose, World};
use crate::ingress::secrets::{Authorities, Key, Secrets};

/// The Secrets and ConfigMaps as one object may see them.
pub struct Materials<'a> {
    pub world: &'a World,
    pub secrets: &'a Secrets,
    /// The object's kind and namespace.
    pub from: (&'a str, &'a str),
}

impl Materials<'_> {
    /// A Secret that has just been broken gives both: its last good certificate, and the fault.
    pub fn identity(&self, reference: &Reference, purpose: Purpose) -> (Option<Arc<CertifiedKey>>, Option<Fault>) {
        let key = match self.world.key(self.from, reference, purpose) {
            Ok(key) => key,
            Err(fault) => return (None, Some(fault)),
        };
        let material = self.secrets.get(&key);
        let why = material.fault.as_deref().or(material.identity.is_none().then_some("it has no tls.crt"));
        (material.identity.clone(), why.map(|why| unusable(&key, why, purpose)))
    }

    /// All that can be used, if any can, and the fault of the first that cannot.
    pub fn authorities(&self, references: &[Reference], purpose: Purpose) -> (Option<Authorities>, Option<Fault>) {
        let (mut all, mut first_fault) = (Authorities::default(), None);
        for reference in references {
            let found = self.world.key(self.from, reference, purpose).and_then(|key| {
                let material = self.secrets.get(&key);
                let sound = material.authorities.clone().filter(|_| material.fault.is_none());
                sound.ok_or_else(|| unusable(&key, material.fault.as_deref().unwrap_or("it has no ca.crt"), purpose))
            });
            match found {
                Ok(found) => {
                    all.certificates.extend_from_slice(&found.certificates);
                    all.revocations.extend_from_slice(&found.revocations);
                }
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        ((!all.certificates.is_empty()).then_some(all), first_fault)
    }
}

fn unusable(key: &Key, why: &str, purpose: Purpose) -> Fault {
    Fault::new(purpose.unusable, format!("{key}: {why}"))
}
