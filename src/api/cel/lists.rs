//! Kubernetes' functions on lists.

use std::cmp::Ordering;

use cel::common::types::{DYN_TYPE, LIST_TYPE};
use cel::{Env, Value};

use super::library::{Declared, Outcome, function, optional};

pub(super) fn declare(env: &mut Env) -> Declared {
    function!(env, LIST_TYPE, "isSorted", [], |all| {
        let orders: Result<Vec<_>, _> = items(all).windows(2).map(|pair| order(&pair[0], &pair[1])).collect();
        Ok(orders?.iter().all(|order| order.is_le()).into())
    });
    function!(env, LIST_TYPE, "sum", [], |all| {
        let Some((first, rest)) = items(all).split_first() else { return Ok(Value::Int(0)) };
        if !matches!(first, Value::Int(_) | Value::UInt(_) | Value::Float(_) | Value::Duration(_)) {
            return Err("it takes numbers or durations".into());
        }
        rest.iter().try_fold(first.clone(), |sum, item| sum + item.clone()).map_err(|error| error.to_string())
    });
    function!(env, LIST_TYPE, "first", [], |all| Ok(optional(items(all).first().cloned())));
    function!(env, LIST_TYPE, "last", [], |all| Ok(optional(items(all).last().cloned())));
    function!(env, LIST_TYPE, "min", [], |all| extreme(items(all), Ordering::Less));
    function!(env, LIST_TYPE, "max", [], |all| extreme(items(all), Ordering::Greater));
    function!(env, LIST_TYPE, "indexOf", [DYN_TYPE], |all| index(items(all).iter().position(|it| *it == all[1])));
    function!(env, LIST_TYPE, "lastIndexOf", [DYN_TYPE], |all| index(items(all).iter().rposition(|it| *it == all[1])));
    Ok(())
}

fn items(arguments: &[Value]) -> &[Value] {
    if let [Value::List(items), ..] = arguments { items } else { &[] }
}

fn order(one: &Value, other: &Value) -> Result<Ordering, String> {
    match (one, other) {
        (Value::Bytes(one), Value::Bytes(other)) => Ok(one.cmp(other)),
        _ => one.partial_cmp(other).ok_or_else(|| "its items cannot be compared".into()),
    }
}

fn extreme(items: &[Value], wanted: Ordering) -> Outcome {
    let mut best = items.first().ok_or("the list is empty")?;
    for item in items {
        if order(item, best)? == wanted {
            best = item;
        }
    }
    Ok(best.clone())
}

fn index(found: Option<usize>) -> Outcome {
    Ok(Value::Int(found.map_or(-1, |index| index as i64)))
}
