//! The most that a rule can cost on the values that its schema allows, in Kubernetes' units.
//!
//! What is not known counts as empty, so the figure is never above Kubernetes', and what it accepts is accepted here.

use std::rc::Rc;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use crate::schema::{Others, Scalar, Schema, Shape};
use crate::stack::on_deep_stack;

/// What is known of a value.
#[derive(Clone, Default)]
struct Bound<'a> {
    /// The most bytes or items.
    size: u64,
    is_list: bool,
    schema: Option<&'a Schema>,
    /// For a list that an expression has made.
    item: Option<Rc<Self>>,
}

struct Estimate<'a> {
    cost: u64,
    variables: Vec<(String, Bound<'a>)>,
}

/// `None` if it does not compile.
pub fn estimate(source: &str, schema: &Schema) -> Option<u64> {
    let estimated = on_deep_stack(|| {
        let names = ["self", "oldSelf"];
        let mut estimate = Estimate { cost: 0, variables: names.map(|name| (name.into(), Bound::of(schema))).into() };
        estimate.add(&super::parse(source, &names)?);
        Ok(estimate.cost)
    });
    estimated.ok()
}

impl<'a> Estimate<'a> {
    fn add(&mut self, node: &IdedExpr) -> Bound<'a> {
        match &node.expr {
            Expr::Literal(LiteralValue::String(text)) => Bound::text(text.inner().chars().count() as u64),
            Expr::Ident(name) => {
                self.spend(1);
                self.variables.iter().rfind(|(own, _)| own == name).map(|(_, bound)| bound.clone()).unwrap_or_default()
            }
            Expr::Select(select) => {
                let parent = self.add(&select.operand).schema.filter(|it| it.as_object().is_some() && !select.test);
                self.spend(parent.is_some().into());
                parent.and_then(|parent| parent.child(&select.field)).map(Bound::of).unwrap_or_default()
            }
            Expr::List(list) => {
                self.spend(10);
                let item = list.elements.iter().map(|one| self.add(one)).min_by_key(|one| one.size);
                Bound { size: list.elements.len() as u64, is_list: true, schema: None, item: item.map(Rc::new) }
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.add(&entry.value);
                    }
                }
                Bound::default()
            }
            Expr::Comprehension(each) => {
                let (range, start) = (self.add(&each.iter_range), self.add(&each.accu_init));
                let item = if range.is_list && each.iter_var2.is_none() { range.item() } else { Bound::default() };
                self.variables.extend([(each.iter_var.clone(), item), (each.accu_var.clone(), start.clone())]);
                let step = self.apart(&each.loop_cond).saturating_add(self.apart(&each.loop_step));
                self.spend(step.saturating_mul(range.size));
                let result = self.add(&each.result);
                self.variables.truncate(self.variables.len() - 2);
                if start.is_list && start.size == 0 { Bound { size: range.size, ..start } } else { result }
            }
            Expr::Call(CallExpr { func_name, args, .. }) if func_name == operators::CONDITIONAL && args.len() == 3 => {
                self.add(&args[0]);
                let dearer = self.apart(&args[1]).max(self.apart(&args[2]));
                self.spend(dearer);
                Bound::default()
            }
            Expr::Call(CallExpr { func_name, target, args }) => {
                let all = Vec::from_iter(target.as_deref().into_iter().chain(args).map(|one| self.add(one)));
                let (cost, result) = call(func_name, &all);
                self.spend(cost);
                result
            }
            _ => Bound::default(),
        }
    }

    /// The cost of `node`, which is not added.
    fn apart(&mut self, node: &IdedExpr) -> u64 {
        let before = std::mem::take(&mut self.cost);
        self.add(node);
        std::mem::replace(&mut self.cost, before)
    }

    fn spend(&mut self, cost: u64) {
        self.cost = self.cost.saturating_add(cost);
    }
}

fn call<'a>(name: &str, all: &[Bound<'a>]) -> (u64, Bound<'a>) {
    use operators::{ADD, EQUALS, IN, INDEX, LOGICAL_AND, LOGICAL_OR, NOT_EQUALS};
    let pass = |size: u64| size.div_ceil(10);
    let cost = match (name, all) {
        (INDEX, [parent, _]) => return (1, parent.item()),
        (ADD, [one, other]) => {
            let size = one.size.saturating_add(other.size);
            return (
                if one.is_list { 1 } else { pass(size) },
                Bound { size, is_list: one.is_list, ..Bound::default() },
            );
        }
        ("lowerAscii" | "trim" | "upperAscii", [text]) => return (pass(text.size), Bound::text(text.size)),
        ("replace", [text, old, new]) => {
            return (text.size / 5, Bound::text((text.size / old.size.max(1)).saturating_mul(new.size)));
        }
        ("split", [text, _]) => return (text.size / 5, Bound { size: text.size, is_list: true, ..Bound::default() }),
        ("join", [list, separator @ ..]) => {
            let size = list.size.saturating_sub(1).saturating_mul(separator.first().map_or(0, |it| it.size));
            return (pass(size), Bound::text(size));
        }
        (EQUALS | NOT_EQUALS, [one, other]) => pass(one.size.min(other.size)),
        (IN, [_, list]) | ("isSorted" | "max" | "min" | "sum", [list]) if list.is_list => list.size,
        ("contains", [text, part]) => pass(text.size).saturating_mul(pass(part.size)),
        ("find" | "findAll" | "matches", [text, pattern, ..]) => {
            pass(text.size).saturating_mul(pattern.size.div_ceil(4))
        }
        ("sets.contains" | "sets.equivalent" | "sets.intersects", [one, other]) => one.size.saturating_mul(other.size),
        (LOGICAL_AND | LOGICAL_OR, _) => 0,
        _ => (!name.starts_with(char::is_alphabetic) || name == "size").into(),
    };
    (cost, Bound::default())
}

impl<'a> Bound<'a> {
    fn of(schema: &'a Schema) -> Self {
        let size = match schema.shape {
            Shape::Scalar(Scalar::String) | Shape::List(_) | Shape::Object(_) => schema.largest_size(),
            _ => 0,
        };
        Self { size, is_list: schema.as_list().is_some(), schema: Some(schema), item: None }
    }

    fn text(size: u64) -> Self {
        Self { size, ..Self::default() }
    }

    /// Of a list's items, or of a map's values.
    fn item(&self) -> Self {
        match self.schema.map(|schema| &schema.shape) {
            Some(Shape::List(list)) => Self::of(&list.item),
            Some(Shape::Object(object)) if let Others::Typed(value) = &object.others => Self::of(value),
            _ => self.item.as_deref().cloned().unwrap_or_default(),
        }
    }
}
