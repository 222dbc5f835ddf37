//! Which of the names that a definition asks for it gets, and the conditions that say so.
//!
//! Within a group, a name belongs to whoever had it first.

use serde::{Deserialize, Serialize};

use super::is_inert;
use crate::condition::{self, Condition};
use crate::resource::Catalog;

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Names {
    pub plural: String,
    pub singular: String,
    pub short_names: Vec<String>,
    pub kind: String,
    pub list_kind: String,
    pub categories: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub accepted_names: Names,
    conditions: Option<Vec<Condition>>,
    stored_versions: Option<Vec<String>>,
}

impl Status {
    pub fn waits_for_a_name(&self) -> bool {
        !condition::holds(self.conditions.as_deref().unwrap_or_default(), "NamesAccepted")
    }

    pub fn is_established(&self) -> bool {
        condition::holds(self.conditions.as_deref().unwrap_or_default(), "Established")
    }
}

/// The status that a definition should have, given what is served now.
pub fn next_status(catalog: &Catalog, group: &str, wanted: &Names, deleting: bool, mut status: Status) -> Status {
    let conflict = if is_inert(catalog, group, &wanted.plural) { None } else { conflict(catalog, group, wanted) };
    let established = conflict.is_none() || status.is_established();
    let conditions = status.conditions.get_or_insert_default();
    let accepted = match conflict {
        Some((reason, name)) => Condition::new("NamesAccepted", false, reason, format!("{name:?} is already in use")),
        None => {
            status.accepted_names = wanted.clone();
            Condition::new("NamesAccepted", true, "NoConflicts", "no conflicts found")
        }
    };
    condition::set(conditions, accepted);
    let (reason, message) = match established {
        true => ("InitialNamesAccepted", "the initial names have been accepted"),
        false => ("NotAccepted", "not all names are accepted"),
    };
    condition::set(conditions, Condition::new("Established", established, reason, message));
    if deleting {
        condition::set(
            conditions,
            Condition::new("Terminating", true, "InstanceDeletionInProgress", "its objects are being deleted"),
        );
    }
    status
}

/// The reason, and the first name that another resource of the group has.
fn conflict<'a>(catalog: &Catalog, group: &str, wanted: &'a Names) -> Option<(&'static str, &'a String)> {
    let (mut resources, mut kinds) = (Vec::new(), Vec::new());
    for other in catalog.in_group(group).filter(|other| other.plural != wanted.plural) {
        resources.extend([&other.plural, &other.singular].into_iter().chain(&other.short_names).cloned());
        kinds.extend([other.kind.clone(), other.list_kind()]);
    }
    let short_names = wanted.short_names.iter().map(|name| ("ShortNamesConflict", name, &resources));
    let claims = [
        ("PluralConflict", &wanted.plural, &resources),
        ("SingularConflict", &wanted.singular, &resources),
        ("KindConflict", &wanted.kind, &kinds),
        ("ListKindConflict", &wanted.list_kind, &kinds),
    ];
    claims
        .into_iter()
        .chain(short_names)
        .find(|(_, name, taken)| taken.contains(name))
        .map(|(reason, name, _)| (reason, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(kind: &str, status: Status) -> Status {
        let names = Names { plural: "gates".into(), kind: kind.into(), ..Names::default() };
        next_status(&Catalog::built_in(), "networking.k8s.io", &names, false, status)
    }

    #[test]
    fn a_taken_name_keeps_a_new_definition_out_and_an_established_one_as_it_was() {
        assert!(!next("Ingress", Status::default()).is_established());
        let established = next("Gate", Status::default());
        assert_eq!(next("Gate", established.clone()), established);
        let renamed = next("Ingress", established);
        assert!(renamed.is_established() && renamed.accepted_names.kind == "Gate");
    }
}
