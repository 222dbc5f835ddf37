//! HorizontalPodAutoscaler between `v2` and `v1`, which knows only CPU utilisation and keeps the rest in annotations.

use serde_json::{Value, json};

use super::relocate;
use crate::json::Json;
use crate::schema;

type Path = &'static [&'static str];

/// The list of wanted metrics, or of measured ones.
struct Metrics {
    list: Path,
    annotation: &'static str,
    /// Where `v1` has the CPU utilisation.
    cpu: Path,
    /// The key of a metric's amounts in `v2`, and the prefix of each amount's key in `v1`.
    amounts: &'static str,
}

const WANTED: Metrics = Metrics {
    list: &["spec", "metrics"],
    annotation: "autoscaling.alpha.kubernetes.io/metrics",
    cpu: &["spec", "targetCPUUtilizationPercentage"],
    amounts: "target",
};
const MEASURED: Metrics = Metrics {
    list: &["status", "currentMetrics"],
    annotation: "autoscaling.alpha.kubernetes.io/current-metrics",
    cpu: &["status", "currentCPUUtilizationPercentage"],
    amounts: "current",
};
const CARRIED: [(Path, &str); 2] = [
    (&["spec", "behavior"], "autoscaling.alpha.kubernetes.io/behavior"),
    (&["status", "conditions"], "autoscaling.alpha.kubernetes.io/conditions"),
];
const SOURCES: [&str; 5] = ["resource", "containerResource", "pods", "object", "external"];
/// Each kind of amount: its key in `v2`, its suffix in `v1`, and the type of a target that has it. The last one wins.
const AMOUNTS: [(&str, &str, &str); 3] = [
    ("value", "Value", "Value"),
    ("averageValue", "AverageValue", "AverageValue"),
    ("averageUtilization", "AverageUtilization", "Utilization"),
];

pub(super) fn to_v1(object: &mut Value) {
    for metrics in [WANTED, MEASURED] {
        let Some(Value::Array(mut list)) = object.unset(metrics.list) else { continue };
        let cpu = |metric: &Value| {
            metric["resource"][metrics.amounts]["averageUtilization"]
                .as_i64()
                .filter(|_| metric["resource"]["name"] == "cpu")
        };
        object.set(metrics.cpu, list.iter().find_map(cpu));
        list.retain(|metric| metrics.list == MEASURED.list || cpu(metric).is_none());
        list.iter_mut().for_each(|metric| metrics.flatten(metric));
        annotate(object, metrics.annotation, (!list.is_empty()).then(|| list.into()));
    }
    for (path, annotation) in CARRIED {
        let value = object.unset(path);
        annotate(object, annotation, value);
    }
}

pub(super) fn to_v2(object: &mut Value) {
    for metrics in [WANTED, MEASURED] {
        let mut list = take_annotation(object, metrics.annotation);
        list.items_mut(&[]).iter_mut().for_each(|metric| metrics.nest(metric));
        let mut list = well_typed(metrics.list, list).items(&[]).to_vec();
        let is_wanted = metrics.list == WANTED.list;
        let default = (is_wanted && list.is_empty()).then(|| 80.into());
        if let Some(percent) = object.unset(metrics.cpu).or(default).filter(|_| is_wanted || list.is_empty()) {
            let mut metric = json!({"type": "Resource", "resource": {"name": "cpu"}});
            metric.set(&["resource", &format!("{}AverageUtilization", metrics.amounts)], percent);
            metrics.nest(&mut metric);
            list.push(metric);
        }
        object.set(metrics.list, list);
    }
    for (path, annotation) in CARRIED {
        let value = well_typed(path, take_annotation(object, annotation));
        object.set(path, value);
    }
    object.unset_if_empty(&["metadata", "annotations"]);
}

impl Metrics {
    fn flatten(&self, metric: &mut Value) {
        for name in SOURCES {
            let Some(source) = metric.get_mut(name) else { continue };
            let mut amounts = source.unset(&[self.amounts]).unwrap_or_default();
            for (key, suffix, _) in AMOUNTS {
                source.set(&[&self.flat_key(name, key, suffix)], amounts.unset(&[key]));
            }
            moved_fields(name).for_each(|(nested, flat)| relocate(source, nested, flat));
            source.unset(&["metric"]);
        }
    }

    fn nest(&self, metric: &mut Value) {
        for name in SOURCES {
            let Some(source) = metric.get_mut(name) else { continue };
            moved_fields(name).for_each(|(nested, flat)| relocate(source, flat, nested));
            for (key, suffix, kind) in AMOUNTS {
                let Some(amount) = source.unset(&[&self.flat_key(name, key, suffix)]) else { continue };
                source.set(&[self.amounts, key], amount);
                source.set(&[self.amounts, "type"], (self.list == WANTED.list).then_some(kind));
            }
        }
    }

    fn flat_key(&self, source: &str, key: &str, suffix: &str) -> String {
        if (source, key) == ("object", "averageValue") { key.to_owned() } else { [self.amounts, suffix].concat() }
    }
}

/// The other fields of a metric's source that lie elsewhere in `v1`.
fn moved_fields(source: &str) -> impl Iterator<Item = (Path, Path)> {
    let selector: Path = if source == "external" { &["metricSelector"] } else { &["selector"] };
    let fields: [(Path, Path); 3] = [
        (&["metric", "name"], &["metricName"]),
        (&["metric", "selector"], selector),
        (&["describedObject"], &["target"]),
    ];
    fields.into_iter()
}

fn annotate(object: &mut Value, annotation: &str, value: Option<Value>) {
    object.set(
        &["metadata", "annotations", annotation],
        value.filter(|value| !value.is_null()).map(|value| value.to_string()),
    );
}

fn take_annotation(object: &mut Value, annotation: &str) -> Value {
    let text = object.unset(&["metadata", "annotations", annotation]).unwrap_or_default();
    lower_initials(serde_json::from_str(text.text(&[])).unwrap_or_default())
}

/// Kubernetes writes the behaviour annotation with Go's field names. Label keys are left as they are.
fn lower_initials(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(lower_initials).collect(),
        Value::Object(fields) => Value::from_iter(fields.into_iter().map(|(mut key, value)| {
            if let Some(initial) = key.get_mut(..1) {
                initial.make_ascii_lowercase();
            }
            let value = if key == "matchLabels" { value } else { lower_initials(value) };
            (key, value)
        })),
        other => other,
    }
}

/// `value` if it fits at `path` in `v2`, or else null: an annotation can hold anything, and a bad one is ignored.
fn well_typed(path: &[&str], value: Value) -> Value {
    let mut probe = json!({});
    probe.set(path, value);
    let fits = schema::of("autoscaling/v2", "HorizontalPodAutoscaler")
        .is_some_and(|v2| schema::normalize(v2, &mut probe).is_ok());
    probe.unset(path).filter(|_| fits).unwrap_or_default()
}
