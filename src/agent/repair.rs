//! Makes a valid object where a manifest and a member's own edits merge into an invalid one. Pure.
//!
//! It starts from what an apply would make, and gives up only what the member's refusal points at, a little at a time.

use flotilla_api::compare::covers;
use flotilla_api::error::ApiError;
use flotilla_api::json::Json;
use serde_json::{Map, Value};

use super::mark::FIELD_MANAGER;

/// The parts of `managedFields` below one field.
#[derive(Clone, Copy)]
struct Owners<'a> {
    ours: &'a Value,
    theirs: &'a Value,
}

/// `desired` over `live`, less what only we had set and no longer do.
pub fn merged(live: &Value, desired: &Value) -> Value {
    let (mut ours, mut theirs) = (Value::Null, Value::Null);
    for entry in live.items(&["metadata", "managedFields"]).iter().filter(|entry| entry["fieldsV1"].is_object()) {
        json_patch::merge(if entry["manager"] == FIELD_MANAGER { &mut ours } else { &mut theirs }, &entry["fieldsV1"]);
    }
    let mut merged = merge(live, desired, Owners { ours: &ours, theirs: &theirs });
    merged.unset(&["metadata", "managedFields"]);
    merged
}

/// The fields that a refusal blames, each as its steps.
pub fn faults(error: &ApiError) -> Vec<Vec<&str>> {
    fn steps(field: &str) -> Vec<&str> {
        let parts = field.split(['[', ']']).enumerate();
        let steps = parts.flat_map(|(index, part)| part.split(move |c| c == '.' && index % 2 == 0));
        steps.filter(|step| !step.is_empty()).collect()
    }
    let fields = error.details.items(&["causes"]).iter().map(|cause| steps(cause.text(&["field"])));
    fields.filter(|steps| error.code == 422 && steps.first().is_some_and(|first| *first != "metadata")).collect()
}

/// Takes out of `object` what is nearest to `fault` and not from `desired`. Returns false if there is nothing.
pub fn shed(object: &mut Value, desired: &Value, fault: &[&str]) -> bool {
    let Some((step, rest)) = fault.split_first() else { return false };
    // A fault in a list of the member's costs only the innermost item.
    let is_deep = rest.iter().any(|step| step.parse::<usize>().is_ok());
    let (child, twin) = match object {
        Value::Array(items) => {
            let Some(index) = step.parse::<usize>().ok().filter(|index| *index < items.len()) else { return false };
            let twin = desired.items(&[]).iter().find(|wanted| covers(&items[index], wanted));
            let field = rest.first().copied().unwrap_or("name");
            let is_rival = |item: &Value| {
                !item[field].is_null()
                    && item[field] == items[index][field]
                    && !desired.items(&[]).iter().any(|wanted| covers(item, wanted))
            };
            let rival = items.iter().position(is_rival).filter(|_| twin.is_some() && rest.len() <= 1);
            if let Some(gone) = rival.or(Some(index).filter(|_| twin.is_none() && !is_deep)) {
                items.remove(gone);
                return true;
            }
            (&mut items[index], twin.unwrap_or(&Value::Null))
        }
        Value::Object(fields) => {
            if desired[step].is_null() && !is_deep {
                return fields.remove(*step).is_some();
            }
            let Some(child) = fields.get_mut(*step) else { return false };
            (child, &desired[step])
        }
        _ => return false,
    };
    shed(child, twin, rest) || !twin.is_null() && std::mem::replace(child, twin.clone()) != *twin
}

fn merge(live: &Value, desired: &Value, owners: Owners) -> Value {
    match (live, desired) {
        (Value::Object(held), Value::Object(_) | Value::Null) if !owners.is_whole() => {
            let mut fields = desired.as_object().cloned().unwrap_or_default();
            for (key, value) in held {
                let below = owners.below(&format!("f:{key}"));
                if !desired[key].is_null() || !below.is_only_ours() {
                    fields.insert(key.clone(), merge(value, &desired[key], below));
                }
            }
            fields.into()
        }
        (Value::Array(held), Value::Array(_) | Value::Null) if owners.keys().next().is_some() => {
            merge_items(held, desired.items(&[]), owners).into()
        }
        (_, Value::Null) => live.clone(),
        _ => desired.clone(),
    }
}

/// Ours come in the manifest's order, in the places that ours had. The member's keep theirs.
fn merge_items(held: &[Value], wanted: &[Value], owners: Owners) -> Vec<Value> {
    let keys = Vec::from_iter(owners.keys().filter_map(|step| Some((step, serde_json::from_str(&step[2..]).ok()?))));
    let names = keys.first().and_then(|(_, key): &(_, Value)| key.as_object()).map(Map::keys);
    let names = Vec::from_iter(names.into_iter().flatten());
    let is_twin = |held: &Value, wanted: &Value| names.iter().all(|name| covers(&held[name], &wanted[name]));
    let below =
        |item: &Value| owners.below(keys.iter().find(|(_, key)| covers(item, key)).map_or("", |(step, _)| step));
    let mut ours = wanted.iter().map(|wanted| match held.iter().find(|held| is_twin(held, wanted)) {
        Some(held) => merge(held, wanted, below(held)),
        None => wanted.clone(),
    });
    let mut items = Vec::new();
    for item in held {
        if wanted.iter().any(|wanted| is_twin(item, wanted)) {
            items.extend(ours.next());
        } else if !below(item).is_only_ours() {
            items.push(item.clone());
        }
    }
    items.extend(ours);
    items
}

impl<'a> Owners<'a> {
    fn below(self, step: &str) -> Self {
        Self { ours: &self.ours[step], theirs: &self.theirs[step] }
    }

    fn is_only_ours(self) -> bool {
        !self.ours.is_null() && self.theirs.is_null()
    }

    /// Whether it is owned, but not in parts.
    fn is_whole(self) -> bool {
        self.steps().next().is_none() && !(self.ours.is_null() && self.theirs.is_null())
    }

    fn keys(self) -> impl Iterator<Item = &'a str> {
        self.steps().filter(|step| step.starts_with("k:"))
    }

    fn steps(self) -> impl Iterator<Item = &'a str> {
        [self.ours, self.theirs].into_iter().filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_merge_keeps_the_members_parts_and_drops_what_we_no_longer_set() {
        let item = |name: &str| format!(r#"k:{{"name":"{name}"}}"#);
        let ours = json!({"f:spec": {"f:old": {}, "f:selector": {}, "f:env": {item("a"): {}, item("gone"): {}}}});
        let theirs = json!({"f:spec": {"f:added": {}, "f:env": {item("mesh"): {}}}});
        let managers = json!([{"manager": "flotilla", "fieldsV1": ours}, {"manager": "other", "fieldsV1": theirs}]);
        let env = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name})));
        let spec =
            json!({"old": 1, "added": 1, "default": 1, "selector": {"a": 1}, "env": env(&["mesh", "gone", "a"])});
        let live = json!({"metadata": {"managedFields": managers}, "spec": spec});
        let desired = json!({"spec": {"selector": {"b": 1}, "env": env(&["a", "new"])}});
        let expected = json!({"added": 1, "default": 1, "selector": {"b": 1}, "env": env(&["mesh", "a", "new"])});
        assert_eq!(merged(&live, &desired), json!({"metadata": {}, "spec": expected}));
    }

    #[test]
    fn only_what_is_nearest_to_the_fault_is_given_up() {
        let port = |name, port| json!({"name": name, "port": port});
        let [ours, moved, extra] = [port("http", 80), port("http", 81), port("metrics", 90)];
        let mesh = |mounts| json!({"name": "mesh", "mounts": mounts});
        for (desired, merged, field, expected) in [
            (json!([ours]), json!([moved, extra, ours]), "spec[2].name", Some(json!([extra, ours]))),
            (json!([ours]), json!([ours, extra, moved]), "spec[2].name", Some(json!([ours, extra]))),
            (json!({"a": 1}), json!({"a": 1, "b": 1, "c": 1}), "spec.b", Some(json!({"a": 1, "c": 1}))),
            (
                json!({"p": {"a": 1}}),
                json!({"p": {"a": 1, "b": 1}, "c": 1}),
                "spec.p.a",
                Some(json!({"p": {"a": 1}, "c": 1})),
            ),
            (
                json!([ours]),
                json!([ours, mesh(json!([extra]))]),
                "spec[1].mounts[0].name",
                Some(json!([ours, mesh(json!([]))])),
            ),
            (json!({"a.b": 1}), json!({"a.b": 1}), "spec[a.b]", None),
        ] {
            let error = ApiError::new(422, "Invalid", "").because("FieldValueInvalid", "", field);
            let mut object = json!({"spec": merged});
            let has_changed = shed(&mut object, &json!({"spec": desired}), &faults(&error)[0]);
            assert_eq!(has_changed.then(|| object["spec"].take()), expected, "{field}");
        }
    }
}
