//! CEL, the language of validation rules and of webhooks' match conditions, with Kubernetes' functions.
//!
//! An expression that compiles uses only names that exist, and its loops stop when their [`Budget`] is spent.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use kube_cel::KubeCelExt;
pub use kube_cel::cel::Value;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{Context, ExecutionError, IdedExpr};

use super::stack::on_deep_stack;

const MAX_LENGTH: usize = 8 << 10;
const MAX_DEPTH: usize = 96;
/// An expression that nests no deeper fits on the stack of a worker thread.
const SHALLOW: usize = 12;
const MAX_STEPS: u32 = 1_000_000;
/// One step can copy a whole list, so steps alone do not bound the time.
const MAX_TIME: Duration = Duration::from_secs(5);

/// Wraps each loop's condition. No expression can spell this name.
const STEP: &str = "@step";
const TYPE_NAMES: [&str; 9] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"];

static LIBRARY: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut library = Context::default().with_all();
    library.add_function(STEP, step);
    library.add_function("dyn", |value: Value| Ok::<_, ExecutionError>(value));
    // Rules for an int-or-string field ask `type(self) == string`.
    library.add_function("type", |value: Value| Arc::new(format!("@{}", type_name(&value))));
    TYPE_NAMES.into_iter().for_each(|name| library.add_variable_from_value(name, format!("@{name}")));
    library
});

thread_local! {
    /// The budget of the evaluation that this thread is in.
    static CURRENT: Cell<Option<Budget>> = const { Cell::new(None) };
}

/// What all the expressions about one object may spend together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    steps: u32,
    started: Option<Instant>,
}

#[derive(Clone, Debug)]
pub struct Program {
    tree: IdedExpr,
    is_shallow: bool,
}

impl Program {
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes"));
        }
        on_deep_stack(|| {
            let mut tree =
                Parser::new().enable_optional_syntax(true).parse(source).map_err(|error| error.to_string())?;
            let names: Vec<_> = variables.iter().chain(&TYPE_NAMES).map(|name| (*name).to_owned()).collect();
            let is_shallow = prepare(&mut tree.clone(), &mut names.clone(), SHALLOW).is_ok();
            prepare(&mut tree, &mut names.clone(), MAX_DEPTH)?;
            Ok(Self { tree, is_shallow })
        })
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.tree.references().has_variable(variable)
    }

    /// Evaluates an expression that must be true or false.
    pub fn holds(&self, variables: &[(&str, Value)], budget: &mut Budget) -> Result<bool, String> {
        match self.evaluate(variables, budget)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gives a {}, not a bool", type_name(&other))),
        }
    }

    pub fn evaluate(&self, variables: &[(&str, Value)], budget: &mut Budget) -> Result<Value, String> {
        if self.is_shallow { self.run(variables, budget) } else { on_deep_stack(|| self.run(variables, budget)) }
    }

    fn run(&self, variables: &[(&str, Value)], budget: &mut Budget) -> Result<Value, String> {
        let mut scope = LIBRARY.new_inner_scope();
        variables.iter().for_each(|(name, value)| scope.add_variable_from_value(*name, value.clone()));
        CURRENT.set(Some(*budget));
        // The library panics on some arguments, and these come from a client.
        let outcome = catch_unwind(AssertUnwindSafe(|| step(true).and_then(|_| scope.resolve(&self.tree))));
        *budget = CURRENT.take().unwrap_or_default();
        match outcome.map_err(|_| "a function cannot take its arguments")? {
            Ok(value) => Ok(value),
            Err(ExecutionError::FunctionError { function, message }) if function == STEP => Err(message),
            Err(error) => Err(format!("{:.200}", error.to_string())),
        }
    }
}

/// JSON about which no schema says more.
pub fn from_json(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Int),
        Json::String(text) => text.clone().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => map
            .iter()
            .map(|(key, value)| (key.clone(), from_json(value)))
            .collect::<std::collections::HashMap<_, _>>()
            .into(),
    }
}

fn step(go_on: bool) -> Result<bool, ExecutionError> {
    let mut budget = CURRENT.get().unwrap_or_default();
    budget.steps = budget.steps.saturating_add(1);
    let spent = budget.steps > MAX_STEPS || budget.started.get_or_insert_with(Instant::now).elapsed() > MAX_TIME;
    CURRENT.set(Some(budget));
    if spent { Err(ExecutionError::function_error(STEP, "the rules ran out of their cost budget")) } else { Ok(go_on) }
}

/// Checks the names in an expression, meters its loops, and turns each `a.b` into `a["b"]`: in that form the library
/// copies nothing and gets optional values right, and the field's name can be unescaped once.
fn prepare(node: &mut IdedExpr, names: &mut Vec<String>, levels_left: usize) -> Result<(), String> {
    if levels_left == 0 {
        return Err(format!("it nests more than {MAX_DEPTH} levels deep"));
    }
    let inner = |node: &mut IdedExpr, names: &mut Vec<String>| prepare(node, names, levels_left - 1);
    match &mut node.expr {
        Expr::Literal(_) => {}
        Expr::Ident(name) if names.contains(name) => {}
        Expr::Ident(name) => return Err(format!("undeclared reference to '{name}'")),
        Expr::Select(select) => {
            inner(&mut select.operand, names)?;
            select.field = unescape(&select.field);
            if !select.test {
                let field = literal(LiteralValue::String(select.field.as_str().into()));
                *node = call(operators::INDEX, vec![std::mem::take(&mut select.operand), field]);
            }
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            if let Some(Expr::Ident(prefix)) = target.as_ref().map(|target| &target.expr)
                && !names.contains(prefix)
            {
                (*func_name, *target) = (format!("{prefix}.{func_name}"), None);
            }
            if let (operators::OPT_SELECT, [_, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }]) =
                (func_name.as_str(), &mut args[..])
            {
                (*func_name, *field) = (operators::OPT_INDEX.into(), unescape(field.inner()).as_str().into());
            }
            if func_name.starts_with(char::is_alphabetic) && !exists(func_name) {
                return Err(format!("flotilla has no function '{func_name}' with these arguments"));
            }
            target.as_deref_mut().into_iter().chain(args).try_for_each(|node| inner(node, names))?;
        }
        Expr::Comprehension(each) => {
            inner(&mut each.iter_range, names)?;
            names.extend([each.iter_var.clone(), each.accu_var.clone()]);
            inner(&mut each.loop_step, names)?;
            names.truncate(names.len() - 2);
            each.loop_cond = call(STEP, vec![std::mem::take(&mut each.loop_cond)]);
        }
        Expr::List(list) => list.elements.iter_mut().try_for_each(|node| inner(node, names))?,
        Expr::Map(map) => {
            for entry in &mut map.entries {
                let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("it has a broken map".into()) };
                inner(&mut entry.key, names)?;
                inner(&mut entry.value, names)?;
            }
        }
        Expr::Struct(_) | Expr::Unspecified => return Err("it builds a message, and there are none here".into()),
    }
    Ok(())
}

/// The library lists no functions, so this calls one and sees how it fails.
fn exists(function: &str) -> bool {
    let probe = call(function, vec![literal(LiteralValue::Null); 3]);
    !matches!(LIBRARY.resolve(&probe), Err(ExecutionError::UndeclaredReference(_)))
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: function.into(), target: None, args }) }
}

fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}

/// Kubernetes spells `a-b` as `a__dash__b`, and a keyword such as `if` as `__if__`.
fn unescape(field: &str) -> String {
    let escapes = [("__dash__", "-"), ("__dot__", "."), ("__slash__", "/"), ("__underscores__", "__")];
    let plain = escapes.iter().fold(field.to_owned(), |name, (escape, plain)| name.replace(escape, plain));
    let keyword = field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__")).filter(|_| plain == field);
    keyword.map_or(plain, Into::into)
}

fn type_name(value: &Value) -> String {
    match value {
        Value::Float(_) => "double".into(),
        Value::Null => "null_type".into(),
        other => other.type_of().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(source: &str) -> Result<bool, String> {
        let this = json!({"a-b": 1, "namespace": "x", "ports": [1, 2], "inner": {"size": "1Gi"}, "many": vec![0; 200]});
        Program::compile(source, &["self"])?.holds(&[("self", from_json(&this))], &mut Budget::default())
    }

    #[test]
    fn kubernetes_expressions_hold() {
        for source in [
            "self.a__dash__b == 1 && self.__namespace__ == self.namespace",
            "has(self.inner.size) && !has(self.missing)",
            "self.?missing.deeper.orValue(5) == 5 && self.?inner.size.orValue('') == '1Gi'",
            "self.ports.all(p, self.ports.exists_one(q, p == q)) && self.ports.map(p, p * 2) == [2, 4]",
            "quantity(self.inner.size).isGreaterThan(quantity('1Mi')) && sets.contains(self.ports, [1])",
            "type(self.namespace) == string && type(self.ports[0]) == int && type(1.5) == double",
            "self.namespace.matches('^[a-z]$') && 'a,b'.split(',').size() == 2 && isIP('10.0.0.1')",
            "'A b'.lowerAscii().replace(' ', '').substring(1).charAt(0) == 'b' && 'ab'.find('b').indexOf('b') == 0",
            "[2, 1].sort().isSorted() && [1, 2].sum() == 3 && [1, 2].max() == 2 && ['a', 'b'].join('') == 'ab'",
            "url('https://a/b').getHost() == 'a' && cidr('10.0.0.0/8').containsIP('10.0.0.1') && semver('1.2.3').major() == 1",
            "!format.dns1123Label().validate('a').hasValue() && '%d'.format([1]) == string(1) && int('1') == 1",
            "timestamp('2025-01-31T00:00:00Z').getFullYear() == 2025 && optional.of(1).hasValue() && size('ab') == 2",
            "duration('1h') > duration('5m') && 'x' in {'x': 1} && 1 < 1.5",
        ] {
            assert_eq!(holds(source), Ok(true), "{source}");
        }
    }

    #[test]
    fn what_could_never_run_does_not_compile() {
        let (nested, chained) = (format!("{}1{}", "(".repeat(500), ")".repeat(500)), "1+".repeat(4000) + "1");
        for source in
            ["self.a ==", "other == 1", "self.frobnicate()", "[1].all(x, y)", "T{a: 1}", "", &nested, &chained]
        {
            assert!(Program::compile(source, &["self"]).is_err(), "{source:.40}");
        }
    }

    #[test]
    fn the_deepest_expression_that_compiles_also_runs() {
        assert_eq!(holds(&("1+".repeat(MAX_DEPTH - 2) + "1 > 0")), Ok(true));
        assert_eq!(holds(&("1+".repeat(SHALLOW - 2) + "1 > 0")), Ok(true));
    }

    #[test]
    fn loops_stop_when_the_budget_is_spent() {
        let program = Program::compile("[1, 2, 3].all(a, [1, 2, 3].all(b, true))", &[]).unwrap();
        assert_eq!(program.holds(&[], &mut Budget::default()), Ok(true));
        let error = program.holds(&[], &mut Budget { steps: MAX_STEPS - 5, started: None }).unwrap_err();
        assert!(error.contains("cost budget"), "{error}");
    }
}
