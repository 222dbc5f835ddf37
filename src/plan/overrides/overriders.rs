//! What each sort of overrider does to a manifest. Errors name paths but never values, which may be a Secret's.

use flotilla_api::codec::{to_yaml, yaml_documents};
use flotilla_api::json::{self, Json, MAX_DEPTH, deeper_than};
use flotilla_api::karmada::overrides::{
    CommandArgsOverrider, FieldOverrider, ImageOverrider, LabelAnnotationOverrider, Operator, Overriders,
};
use flotilla_api::{codec, effort};
use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde_json::Value;

use super::image;

type Outcome = Result<(), String>;

/// How many bytes the overriders of one copy may read and write in all.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Outcome {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MOST_BYTES || effort::is_over() {
            return Err(format!(
                "the overrides of one copy may process {} MiB: use fewer, on less text",
                MOST_BYTES >> 20
            ));
        }
        Ok(())
    }
}

pub fn apply(all: &Overriders, manifest: &mut Value, budget: &mut Budget) -> Outcome {
    each("imageOverrider", &all.image_overrider, |one| images(one, manifest, budget))?;
    each("commandOverrider", &all.command_overrider, |one| words(one, "command", manifest, budget))?;
    each("argsOverrider", &all.args_overrider, |one| words(one, "args", manifest, budget))?;
    each("labelsOverrider", &all.labels_overrider, |one| marks(one, "labels", manifest, budget))?;
    each("annotationsOverrider", &all.annotations_overrider, |one| marks(one, "annotations", manifest, budget))?;
    let numbered = Vec::from_iter(all.field_overrider.iter().enumerate());
    let is_same_document =
        |a: &FieldOverrider, b: &FieldOverrider| a.field_path == b.field_path && a.yaml.is_empty() == b.yaml.is_empty();
    numbered.chunk_by(|a, b| is_same_document(a.1, b.1)).try_for_each(|run| document(run, manifest, budget))?;
    each("plaintext", &all.plaintext, |one| patch(manifest, one.operator, &one.path, &one.value, budget))
}

fn each<T>(field: &str, list: &[T], mut apply: impl FnMut(&T) -> Outcome) -> Outcome {
    list.iter().enumerate().try_for_each(|(index, one)| apply(one).map_err(|why| format!("{field}[{index}]: {why}")))
}

fn images(overrider: &ImageOverrider, manifest: &mut Value, budget: &mut Budget) -> Outcome {
    budget.spend(containers(manifest).len())?;
    let mut revise = |place: &mut Value| {
        *place = image::revise(place.as_str().unwrap_or_default(), overrider)?.into();
        budget.spend(json::size(place))
    };
    match &overrider.predicate {
        Some(predicate) => revise(string_at(manifest, &predicate.path)?),
        None => containers(manifest).iter_mut().filter_map(|container| container.get_mut("image")).try_for_each(revise),
    }
}

fn words(overrider: &CommandArgsOverrider, field: &str, manifest: &mut Value, budget: &mut Budget) -> Outcome {
    budget.spend(containers(manifest).len())?;
    for container in containers(manifest).iter_mut().filter(|container| container["name"] == overrider.container_name) {
        let mut words = container.items(&[field]).to_vec();
        let given: usize = overrider.value.iter().map(|word| word.len() + 1).sum();
        budget.spend(json::size(&container[field]) + given + words.len().saturating_mul(overrider.value.len()))?;
        match overrider.operator {
            Operator::Remove => words.retain(|word| !overrider.value.iter().any(|removed| word == removed)),
            _ => words.extend(overrider.value.iter().map(|word| word.as_str().into())),
        }
        container.set(&[field], words);
    }
    Ok(())
}

/// As in Karmada, these are not the init containers, nor a CronJob's.
fn containers(manifest: &mut Value) -> &mut [Value] {
    match manifest.text(&["kind"]) {
        "Pod" => manifest.items_mut(&["spec", "containers"]),
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "Job" => {
            manifest.items_mut(&["spec", "template", "spec", "containers"])
        }
        _ => &mut [],
    }
}

fn marks(overrider: &LabelAnnotationOverrider, section: &str, manifest: &mut Value, budget: &mut Budget) -> Outcome {
    for (key, value) in &overrider.value {
        budget.spend(key.len() + value.len())?;
        let path = ["metadata", section, key];
        match overrider.operator {
            Operator::Remove => drop(manifest.unset(&path)),
            Operator::Replace if manifest.at(&path).is_null() => {}
            Operator::Add | Operator::Replace => manifest.set(&path, value.as_str()),
        }
    }
    Ok(())
}

/// `run` has overriders of one document, each with its place in the list. The document is read and written once.
fn document(run: &[(usize, &FieldOverrider)], manifest: &mut Value, budget: &mut Budget) -> Outcome {
    let (first, FieldOverrider { field_path: path, yaml, .. }) = run[0];
    let at = |index: usize| move |why| format!("fieldOverrider[{index}]: {why}");
    let place = string_at(manifest, path).map_err(at(first))?;
    let (text, is_yaml) = (place.as_str().unwrap_or_default(), !yaml.is_empty());
    budget.spend(text.len()).map_err(at(first))?;
    let (format, parsed) = if is_yaml {
        let documents = yaml_documents(text.as_bytes()).ok();
        ("yaml", documents.and_then(|all| <[Value; 1]>::try_from(all).ok()).map(|[only]| only))
    } else {
        ("json", codec::text(text.as_bytes()).ok().and_then(|text| serde_json::from_str(&text).ok()))
    };
    let mut parsed =
        parsed.ok_or_else(|| at(first)(format!("{path} does not hold one {} document", format.to_uppercase())))?;
    for (index, overrider) in run {
        let steps = if is_yaml { &overrider.yaml } else { &overrider.json };
        each(format, steps, |step| patch(&mut parsed, step.operator, &step.sub_path, &step.value, budget))
            .map_err(at(*index))?;
    }
    *place = if is_yaml { to_yaml(&parsed) } else { parsed.to_string() }.into();
    budget.spend(json::size(place)).map_err(at(first))
}

fn string_at<'a>(manifest: &'a mut Value, path: &str) -> Result<&'a mut Value, String> {
    manifest.pointer_mut(path).filter(|found| found.is_string()).ok_or_else(|| format!("there is no string at {path}"))
}

fn patch(target: &mut Value, operator: Operator, written: &str, value: &Value, budget: &mut Budget) -> Outcome {
    budget.spend(written.len() + json::size(value))?;
    let path = pointer(target, operator, written)?;
    if deeper_than(value, MAX_DEPTH.saturating_sub(path.count())) {
        return Err(format!("{written} would be nested more than {MAX_DEPTH} levels deep"));
    }
    let (operation, why) = match operator {
        Operator::Add => {
            (PatchOperation::Add(AddOperation { path, value: value.clone() }), "has no parent to add it to")
        }
        Operator::Remove => (PatchOperation::Remove(RemoveOperation { path }), "is not there to remove"),
        Operator::Replace => {
            (PatchOperation::Replace(ReplaceOperation { path, value: value.clone() }), "is not there to replace")
        }
    };
    json_patch::patch_unsafe(target, &[operation]).map_err(|_| format!("{written} {why}"))
}

/// Parses a JSON pointer in which, as in Karmada, a negative index counts from the end of its list.
fn pointer(target: &Value, operator: Operator, written: &str) -> Result<PointerBuf, String> {
    let parsed =
        PointerBuf::parse(written).map_err(|_| format!("{written} is not a JSON pointer, such as /spec/replicas"))?;
    let (mut path, steps) = (PointerBuf::new(), parsed.count());
    for (position, token) in parsed.tokens().enumerate() {
        let from_end = || {
            let back: usize = token.encoded().strip_prefix('-')?.parse().ok()?;
            let inserts = operator == Operator::Add && position + 1 == steps;
            (target.pointer(path.as_str())?.as_array()?.len() + usize::from(inserts)).checked_sub(back)
        };
        match from_end() {
            Some(index) => path.push_back(index),
            None => path.push_back(token),
        }
    }
    Ok(path)
}
