//! Charges an expression for the time and the memory that it takes, before it takes them.
//!
//! The interpreter counts only the steps of loops, so calls that charge are put into the expression itself. A unit is
//! about one byte that is made, and a tenth of one of Kubernetes' units.

use std::cell::Cell;

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, operators};
use cel::common::types::{CelBytes, CelList, CelMap, CelNull, CelOptional, CelString, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError, IdedExpr};

use super::library::{Declared, ENVIRONMENT};
use crate::effort;

pub(super) const LIMIT: u64 = 100_000_000;
const STEP: u64 = 100;
/// For each value that is made, and for each that is only looked at.
const MADE: u64 = 32;
const SEEN: u64 = 4;

// No expression can spell these. The first four return their argument.
const COPY: &str = "@copy";
const READ: &str = "@read";
const SEARCH: &str = "@search";
const WALK: &str = "@walk";
/// Makes an empty map of null, which in cel-go has no field and is no error to ask for one.
const FIELDS: &str = "@fields";
/// Takes a function's name, after a dot if it has a receiver, and then its arguments.
const CALL: &str = "@call";
const MOST_ARGUMENTS: usize = 4;
const IT: &str = "@it";

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Returned<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

thread_local! {
    static SPENT: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn set(spent: u64) {
    SPENT.set(spent);
}

pub(super) fn read() -> u64 {
    SPENT.get()
}

/// Returns whether to stop.
pub(super) fn step() -> bool {
    charge(STEP).is_err()
}

fn charge(cost: u64) -> Result<(), ExecutionError> {
    let cost = if cost >= STEP && effort::is_over() { u64::MAX } else { cost };
    SPENT.set(SPENT.get().saturating_add(cost));
    if SPENT.get() > LIMIT { Err(ExecutionError::Interrupted) } else { Ok(()) }
}

pub(super) fn declare(env: &mut Env) -> Declared {
    env.add_overload(COPY, COPY, vec![DYN_TYPE], |all| pass(all, made))?;
    env.add_overload(READ, READ, vec![DYN_TYPE], |all| pass(all, seen))?;
    env.add_overload(SEARCH, SEARCH, vec![DYN_TYPE], |all| pass(all, |it| if count(it) > 0 { seen(it) } else { 0 }))?;
    env.add_overload(WALK, WALK, vec![DYN_TYPE], |all| pass(all, largest_part))?;
    env.add_overload(FIELDS, FIELDS, vec![DYN_TYPE], |mut all| match all[0].downcast_ref::<CelNull>() {
        Some(_) => Ok(CowVal::Owned(Box::new(CelMap::default()))),
        None => Ok(all.swap_remove(0)),
    })?;
    (1..=MOST_ARGUMENTS).try_for_each(|count| {
        env.add_overload(CALL, &format!("{CALL}{count}"), Vec::from_iter((0..=count).map(|_| DYN_TYPE)), dispatch)
    })
}

fn pass<'b, 'v>(mut all: Arguments<'b, 'v>, cost: fn(&dyn Val) -> u64) -> Returned<'b, 'v> {
    charge(cost(all[0].as_ref())).map(|()| all.swap_remove(0))
}

fn dispatch<'b, 'v>(mut all: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let spelt = all.remove(0);
    let spelt = text(spelt.as_ref());
    let name = spelt.trim_start_matches('.');
    let Some(function) = ENVIRONMENT.function(name).and_then(|it| it.find_overload(name != spelt, &all)) else {
        let types = all.iter().map(|one| one.get_type().name().to_owned());
        return Err(ExecutionError::no_such_overload(name, types.collect()));
    };
    charge(price(name, &Vec::from_iter(all.iter().map(|one| one.as_ref() as &dyn Val))))?;
    let result = function(all)?;
    charge(if let CowVal::Owned(new) = &result { made(new.as_ref()) } else { 0 }).map(|()| result)
}

/// What a call costs beyond its result. Where that result can be far larger than the arguments, it is paid for here too.
fn price(name: &str, all: &[&dyn Val]) -> u64 {
    let length = |value: &dyn Val| text(value).len() as u64;
    let hits = |whole, part| text(whole).matches(text(part)).count() as u64;
    let special = match (name, all) {
        ("dyn" | "hasValue" | "or" | "orValue" | "size" | "type" | "value", [it, ..]) => return length(*it) / 8,
        ("startsWith" | "endsWith", [_, part]) => return seen(*part),
        ("replace", [whole, old, new, ..]) => hits(*whole, *old).saturating_mul(length(*new)),
        ("split", [whole, separator, ..]) => hits(*whole, *separator) * MADE,
        ("join", [list, separator]) => count(*list).saturating_mul(length(*separator)),
        ("indexOf" | "lastIndexOf", [whole, part, ..]) => length(*whole).saturating_mul(length(*part)) / 8,
        ("matches" | "find", [whole, pattern]) => length(*whole).saturating_mul(length(*pattern)) / 4,
        ("findAll", [whole, pattern, ..]) => length(*whole).saturating_mul(MADE + length(*pattern) / 4),
        ("check", _) => 3_500_000,
        ("distinct", [list]) => count(*list).saturating_mul(seen(*list)),
        ("sets.contains" | "sets.equivalent" | "sets.intersects", [one, other]) => {
            count(*one).saturating_mul(seen(*other)).min(count(*other).saturating_mul(seen(*one)))
        }
        _ => 0,
    };
    special.saturating_add(all.iter().map(|one| seen(*one)).sum())
}

fn text(value: &dyn Val) -> &str {
    value.downcast_ref::<CelString>().map_or("", CelString::inner)
}

/// Of a list's items.
fn count(value: &dyn Val) -> u64 {
    value.downcast_ref::<CelList>().map_or(0, |list| list.inner().len() as u64)
}

/// A loop holds a copy of one item at a time.
fn largest_part(value: &dyn Val) -> u64 {
    let items = value.downcast_ref::<CelList>().into_iter().flat_map(CelList::inner);
    let values = value.downcast_ref::<CelMap>().into_iter().flat_map(|map| map.inner().values());
    items.chain(values).map(|part| made(part.as_ref())).max().unwrap_or(0)
}

fn made(value: &dyn Val) -> u64 {
    let (values, bytes) = measure(value);
    values * MADE + bytes
}

fn seen(value: &dyn Val) -> u64 {
    let (values, bytes) = measure(value);
    values * SEEN + bytes / 8
}

/// How many values it is made of, and the bytes of their texts.
fn measure(value: &dyn Val) -> (u64, u64) {
    let add = |sum: (u64, u64), part: &dyn Val| {
        let (values, bytes) = measure(part);
        (sum.0 + values, sum.1 + bytes)
    };
    if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().fold((1, 0), |sum, item| add(sum, item.as_ref()))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().fold((1, 0), |sum, (key, item)| add(add(sum, key.inner()), item.as_ref()))
    } else if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::inner) {
        measure(inner)
    } else {
        (1, value.downcast_ref::<CelBytes>().map_or(text(value).len(), |bytes| bytes.inner().len()) as u64)
    }
}

/// Puts the calls that charge into an expression. It keeps the shapes by which the interpreter knows its macros.
pub(super) fn install(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Select(select) => {
            install(&mut select.operand);
            if select.test {
                wrap(&mut select.operand, FIELDS);
            }
        }
        Expr::List(list) => list.elements.iter_mut().for_each(copied),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    [&mut entry.key, &mut entry.value].into_iter().for_each(copied);
                }
            }
        }
        Expr::Comprehension(each) => {
            let ComprehensionExpr { iter_range, accu_init, loop_cond, loop_step, result, .. } = &mut **each;
            [&mut *iter_range, loop_cond, loop_step, result].into_iter().for_each(install);
            wrap(iter_range, WALK);
            copied(accu_init);
        }
        Expr::Call(own) => {
            own.target.as_deref_mut().into_iter().chain(&mut own.args).for_each(install);
            *node = metered(std::mem::take(own));
        }
        _ => {}
    }
}

fn copied(node: &mut IdedExpr) {
    install(node);
    wrap(node, COPY);
}

fn metered(mut own: CallExpr) -> IdedExpr {
    use operators::{ADD, EQUALS, GREATER, GREATER_EQUALS, IN, LESS, LESS_EQUALS, NOT_EQUALS, OPT_INDEX, OPT_SELECT};
    let has_literal = own.args.iter().any(|one| matches!(one.expr, Expr::Literal(_)));
    let accumulates = matches!(own.args.first().map(|one| &one.expr), Some(Expr::Ident(name)) if name.starts_with('@'));
    let is_dispatched = own.func_name.starts_with(char::is_alphabetic)
        && (1..=MOST_ARGUMENTS).contains(&(own.args.len() + usize::from(own.target.is_some())));
    match (own.func_name.as_str(), &mut own.args[..]) {
        (EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, [_, one]) if !has_literal => {
            wrap(one, READ)
        }
        (IN, [_, container]) => wrap(container, SEARCH),
        (ADD, both) if !accumulates => both.iter_mut().for_each(|one| wrap(one, COPY)),
        ("cel.@mapInsert", [_, added @ ..]) => added.iter_mut().for_each(|one| wrap(one, COPY)),
        (OPT_INDEX | OPT_SELECT, [operand, ..]) => {
            wrap(operand, FIELDS);
            return call(READ, vec![node(Expr::Call(own))]);
        }
        // It is bounded, and cannot be looked up by its name.
        ("lists.range", _) => return call(COPY, vec![node(Expr::Call(own))]),
        ("or" | "orValue", [_]) if !has_literal && own.target.is_some() => return lazily(own),
        (name, _) if is_dispatched => {
            let spelt = if own.target.is_some() { format!(".{name}") } else { name.into() };
            let spelt = node(Expr::Literal(LiteralValue::String(spelt.into())));
            return call(CALL, [spelt].into_iter().chain(own.target.map(|it| *it)).chain(own.args).collect());
        }
        _ => {}
    }
    node(Expr::Call(own))
}

/// The interpreter would evaluate the alternative of `or` and `orValue` even if there is a value.
fn lazily(CallExpr { func_name, target, mut args }: CallExpr) -> IdedExpr {
    let it = || node(Expr::Ident(IT.into()));
    let on_it =
        |name: &str| node(Expr::Call(CallExpr { func_name: name.into(), target: Some(it().into()), args: Vec::new() }));
    let present = if func_name == "or" { it() } else { on_it("value") };
    node(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::new(Vec::new()))),
        iter_var: "@unused".into(),
        iter_var2: None,
        accu_var: IT.into(),
        accu_init: *target.unwrap_or_default(),
        loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
        loop_step: it(),
        result: call(READ, vec![call(operators::CONDITIONAL, vec![on_it("hasValue"), present, args.remove(0)])]),
    })))
}

fn wrap(inner: &mut IdedExpr, name: &str) {
    *inner = call(name, vec![std::mem::take(inner)]);
}

fn call(name: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: name.into(), target: None, args }))
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}
