//! What users have told the interpreter: their scripts, their webhooks, and their CRDs' subresources.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flotilla_api::error::FieldError;
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::object::Object;
use flotilla_api::well_known::{CRDS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS};
use serde::Deserialize;
use serde_json::Value;

use super::lua::Script;
use super::question::Operation;
use super::scalable::Definition;
use super::webhook::Webhook;

/// Each by the name of its object, which is also the order in which they are tried.
#[derive(Default)]
pub struct Hooks {
    customizations: BTreeMap<Arc<str>, Vec<Arc<Customization>>>,
    webhooks: BTreeMap<Arc<str>, Vec<Arc<Webhook>>>,
    definitions: BTreeMap<Arc<str>, Vec<Arc<Definition>>>,
}

pub enum Hook {
    Script(Arc<Customization>),
    Webhook(Arc<Webhook>),
}

/// One script of a ResourceInterpreterCustomization.
#[derive(PartialEq)]
pub struct Customization {
    pub name: String,
    api_version: String,
    kind: String,
    operation: Operation,
    pub script: Script,
}

impl Hooks {
    /// Takes in an object's new state, and returns the kinds whose meaning that may have changed.
    pub fn learn(&mut self, key: &ObjectKey, object: Option<&Object>) -> BTreeSet<String> {
        if key.collection == INTERPRETER_CUSTOMIZATIONS {
            let new = object.map(|object| Customization::all_of(&object.value()));
            replace(&mut self.customizations, key, new).iter().map(|one| one.kind.clone()).collect()
        } else if key.collection == INTERPRETER_WEBHOOKS {
            let mut new = object.and_then(|object| Vec::<Webhook>::deserialize(&object.value()["webhooks"]).ok());
            new.iter_mut().for_each(|webhooks| webhooks.sort_by(|a, b| a.name.cmp(&b.name)));
            replace(&mut self.webhooks, key, new).iter().flat_map(|one| one.kinds()).cloned().collect()
        } else if key.collection == CRDS {
            replace(&mut self.definitions, key, object.map(Definition::all_of))
                .iter()
                .map(|one| one.kind.clone())
                .collect()
        } else {
            BTreeSet::new()
        }
    }

    /// Scripts go before webhooks. Only for dependencies can there be more than one.
    pub fn find(&self, operation: Operation, object: &Value) -> Vec<Hook> {
        let fits = |one: &&Arc<Customization>| one.operation == operation && is(object, &one.api_version, &one.kind);
        let most = if operation == Operation::InterpretDependency { usize::MAX } else { 1 };
        let scripts: Vec<_> =
            self.customizations.values().flatten().filter(fits).take(most).cloned().map(Hook::Script).collect();
        if !scripts.is_empty() {
            return scripts;
        }
        Vec::from_iter(
            self.webhooks.values().flatten().find(|one| one.takes(operation, object)).cloned().map(Hook::Webhook),
        )
    }

    pub fn definition(&self, object: &Value) -> Option<Arc<Definition>> {
        let (api_version, kind) = (object.text(&["apiVersion"]), object.text(&["kind"]));
        // A custom kind's group has a dot, so the common kinds need no search.
        let mut all = api_version.contains('.').then(|| self.definitions.values().flatten())?;
        all.find(|one| one.kind == kind && one.api_version == api_version).cloned()
    }
}

/// What is wrong with a ResourceInterpreterCustomization, by itself or beside the others.
pub fn check_customization(customization: &Value, others: &[Value]) -> Vec<FieldError> {
    let others = others.iter().filter(|other| other.name() != customization.name());
    let taken: Vec<_> = others.flat_map(Customization::all_of).collect();
    let fault = |new: Customization| {
        let is_rival = |old: &&Customization| {
            (&old.api_version, &old.kind, old.operation) == (&new.api_version, &new.kind, new.operation)
        };
        let why = match taken.iter().find(is_rival).filter(|_| new.operation != Operation::InterpretDependency) {
            Some(old) => {
                format!("ResourceInterpreterCustomization {} already has a script for {:?}", old.name, new.operation)
            }
            None => new.script.check().err()?,
        };
        let field = format!("spec.customizations.{}.luaScript", new.operation.script_names().0);
        Some(FieldError::new(field, "FieldValueInvalid", "Invalid value", why))
    };
    Customization::all_of(customization).into_iter().filter_map(fault).collect()
}

impl Customization {
    fn all_of(object: &Value) -> Vec<Self> {
        let target = |field| object.text(&["spec", "target", field]).to_owned();
        let one = |operation: Operation| {
            let source = object.text(&["spec", "customizations", operation.script_names().0, "luaScript"]);
            let (name, api_version, kind) = (object.name().into(), target("apiVersion"), target("kind"));
            (!source.is_empty()).then(|| Self { name, api_version, kind, operation, script: Script::new(source) })
        };
        Operation::ALL.into_iter().filter_map(one).collect()
    }
}

fn is(object: &Value, api_version: &str, kind: &str) -> bool {
    object["kind"] == kind && object["apiVersion"] == api_version
}

/// If the entries differ from those held, returns both the old and the new.
fn replace<T: PartialEq>(
    held: &mut BTreeMap<Arc<str>, Vec<Arc<T>>>,
    key: &ObjectKey,
    new: Option<Vec<T>>,
) -> Vec<Arc<T>> {
    let new: Vec<_> = new.into_iter().flatten().map(Arc::new).collect();
    if held.get(&key.name).map_or(new.is_empty(), |old| *old == new) {
        return Vec::new();
    }
    let old = if new.is_empty() { held.remove(&key.name) } else { held.insert(key.name.clone(), new.clone()) };
    old.into_iter().flatten().chain(new).collect()
}
