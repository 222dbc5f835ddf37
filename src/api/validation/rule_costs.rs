//! Refuses a definition whose validation rules could cost too much, by Kubernetes' limits.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use crate::json::Json;
use crate::schema::Schema;
use crate::{cel, effort};

const MOST_FOR_A_RULE: u64 = 10_000_000;
const MOST_FOR_A_SCHEMA: u64 = 100_000_000;
const ADVICE: &str = "simplify it, or add maxItems, maxProperties and maxLength to the lists, maps and strings";

/// A rule that `old` has passes, so that a stored definition can still be changed.
pub(super) fn check(schema: Field, old: Option<&Value>) {
    let mut known = HashSet::new();
    old.into_iter().for_each(|old| gather(&old["spec"], &mut known));
    let total = node(schema, Some(1), &known);
    if total > MOST_FOR_A_SCHEMA {
        let factor = factor(total, MOST_FOR_A_SCHEMA);
        schema.forbidden(format_args!(
            "the estimated cost of all its rules exceeds budget by factor of {factor}: {ADVICE}"
        ));
    }
}

/// `count` is how many values of this schema an object can have, if that is stated. Returns what the rules that pass cost.
fn node(schema: Field, count: Option<u64>, known: &HashSet<&str>) -> u64 {
    let rules = schema.get("x-kubernetes-validations").items().map(|rule| rule.get("rule"));
    let (mut model, mut total) = (None, 0);
    for rule in rules.filter(|rule| !known.contains(rule.text()) && !effort::is_over()) {
        let model = model.get_or_insert_with(|| Schema::from_openapi_part(schema.value));
        let times = count.unwrap_or_else(|| model.most_in_a_request());
        match cel::estimate(rule.text(), model).unwrap_or(0).saturating_mul(times) {
            cost @ ..=MOST_FOR_A_RULE => total += cost,
            cost => {
                let factor = factor(cost, MOST_FOR_A_RULE);
                rule.forbidden(format_args!("estimated rule cost exceeds budget by factor of {factor}: {ADVICE}"));
            }
        }
    }
    let (properties, times) =
        (schema.get("properties"), |most| Some(count?.saturating_mul(schema.value[most].as_u64()?)));
    let children = properties.entries().map(|(name, _)| (properties.get(name), count));
    let repeated =
        [(schema.get("items"), times("maxItems")), (schema.get("additionalProperties"), times("maxProperties"))];
    let children = children.chain(repeated).filter(|(child, _)| child.value.is_object());
    total + children.map(|(child, count)| node(child, count, known)).sum::<u64>()
}

fn gather<'a>(value: &'a Value, rules: &mut HashSet<&'a str>) {
    rules.extend(value.items(&["x-kubernetes-validations"]).iter().map(|rule| rule.text(&["rule"])));
    let children = value.items(&[]).iter().chain(value.as_object().into_iter().flat_map(|fields| fields.values()));
    children.for_each(|child| gather(child, rules));
}

fn factor(cost: u64, limit: u64) -> String {
    if cost / limit >= 100 { "more than 100x".into() } else { format!("{:.1}x", cost as f64 / limit as f64) }
}
