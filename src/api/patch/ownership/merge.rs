//! The two edits that an apply makes: it lays the configuration over the live object, and then takes away what its
//! manager sent last time and nobody claims now.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::parts::{self, Parts, field_schema, field_step, item_step};
use super::set::View;
use crate::json::Json;
use crate::schema::{List, Schema};

pub(super) fn overlay(schema: &Schema, live: &mut Value, config: &Value) {
    match (parts::of(schema, live), parts::of(schema, config)) {
        (Parts::Fields(_), Parts::Fields(fields)) => {
            let live = live.map_mut(&[]);
            for (name, value) in fields {
                match live.get_mut(name) {
                    Some(slot) => overlay(field_schema(schema, name), slot, value),
                    None => drop(live.insert(name.clone(), value.clone())),
                }
            }
        }
        (Parts::Items(..), Parts::Items(list, items)) => *live = overlay_items(list, live.items_mut(&[]), items).into(),
        // A null has no parts to lay over those of others.
        (Parts::Fields(fields), _) if config.is_null() && !fields.is_empty() => {}
        (Parts::Items(_, items), _) if config.is_null() && !items.is_empty() => {}
        _ => live.clone_from(config),
    }
}

/// The configuration's items come in its order. Other managers' items stay ahead of the shared one that they preceded.
fn overlay_items(list: &List, live: &mut [Value], config: &[Value]) -> Vec<Value> {
    let index_of: HashMap<_, _> = config.iter().enumerate().map(|(at, item)| (item_step(list, item), at)).collect();
    let twins: Vec<_> = live.iter().map(|item| index_of.get(&item_step(list, item)).copied()).collect();
    let mut bases = vec![None; config.len()];
    for (item, twin) in live.iter_mut().zip(&twins) {
        if let Some(twin) = *twin {
            // Live items that share a key are all replaced.
            bases[twin] = Some(if bases[twin].is_none() { item.take() } else { Value::Null });
        }
    }
    let shared: Vec<_> = (0..config.len()).filter(|at| bases[*at].is_some()).collect();
    let mut rest = live.iter_mut().zip(twins).peekable();
    let mut merged = Vec::with_capacity(config.len());
    for (at, (item, base)) in config.iter().zip(bases).enumerate() {
        let next_shared = shared.get(shared.partition_point(|shared| *shared < at)).copied();
        while let Some((other, twin)) = rest.next_if(|(_, twin)| twin.is_none() || *twin != next_shared) {
            match twin {
                None => merged.push(other.take()),
                Some(_) if next_shared.is_none() => break,
                Some(_) => {}
            }
        }
        rest.next_if(|(_, twin)| *twin == Some(at));
        let mut base = base.unwrap_or_default();
        overlay(&list.item, &mut base, item);
        merged.push(base);
    }
    merged.extend(rest.filter(|(_, twin)| twin.is_none()).map(|(other, _)| other.take()));
    merged
}

/// Removes each part of `value` that `released` names and that none of `owners` holds.
pub(super) fn prune(schema: &Schema, value: &mut Value, released: View, owners: &[View]) {
    let keeps = |step: &str, schema: &Schema, value: &mut Value, is_struct_field: bool| {
        let released = released.child(step);
        if !released.is_present() {
            return true;
        }
        // To hold a struct's field it is enough to hold something in it; an item or an entry must be held itself.
        let holds = |view: View| if is_struct_field { view.is_present() } else { view.is_whole() };
        let owners: Vec<_> = owners.iter().map(|owner| owner.child(step)).filter(|owner| owner.is_present()).collect();
        let kept = !holds(released) || owners.iter().copied().any(holds);
        if kept {
            let is_empty = |value: &Value| value.as_object().is_some_and(Map::is_empty);
            let was_empty = is_empty(value);
            prune(schema, value, released, &owners);
            // An emptied struct is unset: `valueFrom: {}` would be invalid.
            if is_struct_field && !was_empty && is_empty(value) {
                *value = Value::Null;
            }
        }
        kept
    };
    match parts::of(schema, value) {
        Parts::None => {}
        Parts::Fields(_) => value.map_mut(&[]).retain(|name, value| {
            keeps(&field_step(name), field_schema(schema, name), value, schema.field(name).is_some())
        }),
        Parts::Items(..) => {
            if let (Some(list), Value::Array(items)) = (schema.as_list(), value) {
                items.retain_mut(|item| keeps(&item_step(list, item), &list.item, item, false));
            }
        }
    }
}
