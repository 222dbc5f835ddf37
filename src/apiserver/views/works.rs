//! Karmada's clients work out a Work's name from its template. That name leaves out the group and has 32 bits, so two
//! templates can share it. Works here have names of their own, and a read also finds one under Karmada's.

use std::sync::Arc;

use flotilla_api::digest;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::work::Work;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::WORKS;
use flotilla_store::Cache;

/// None if two Works would answer to the name.
pub(super) fn as_karmada_names_it(cache: &Cache, key: &ObjectKey) -> Option<Arc<Object>> {
    let (template, _) = key.name.rsplit_once('-').filter(|_| key.collection == WORKS)?;
    let (stem, works) = (digest::stem(template), cache.snapshot(&WORKS));
    let from = WORKS.key(&key.namespace, &stem);
    let alike = works.range(Some(&key.namespace), Some(&from)).take_while(|work| work.key.name.starts_with(&stem));
    let is_meant = |work: &&Arc<Object>| {
        work.key.name.rsplit_once('-').is_some_and(|(own, _)| own == stem)
            && work.parse::<Work>().is_ok_and(|it| karmadas_name(Identity::of_manifest(it.manifest())) == *key.name)
    };
    let mut found = alike.filter(is_meant);
    found.next().filter(|_| found.next().is_none()).cloned()
}

/// 32-bit FNV-1a of the template's names, in decimal, with a letter for each digit.
fn karmadas_name(Identity { kind, namespace, name, .. }: Identity) -> String {
    let name = name.replace(':', ".").to_lowercase();
    let parts = Vec::from_iter([namespace, &name, kind].into_iter().filter(|part| !part.is_empty()));
    let hashed = parts.join("-").to_lowercase();
    let hash = hashed.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let letter = |digit: u8| char::from(b"456789bcdf"[usize::from(digit - b'0')]);
    format!("{name}-{}", String::from_iter(hash.to_string().bytes().map(letter)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The name that Karmada's own guide shows for its first example.
    #[test]
    fn the_name_is_the_one_that_karmada_gives() {
        let nginx = Identity { group: "apps", kind: "Deployment", namespace: "default", name: "nginx" };
        assert_eq!(karmadas_name(nginx), "nginx-687f7fb96f");
    }
}
