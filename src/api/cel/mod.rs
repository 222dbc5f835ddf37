//! CEL, the language of validation rules and of webhooks' match conditions, with Kubernetes' functions.
//!
//! An expression that compiles uses only names that exist, and it stops when its [`Budget`] is spent.

mod authorizer;
mod estimate;
mod library;
mod lists;
mod meter;
mod quantity;
mod texts;
mod url;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use cel::Value;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Context, IdedExpr};

pub use self::authorizer::{Authorize, authorizer};
pub use self::estimate::estimate;
use self::library::ENVIRONMENT;
use super::stack::on_deep_stack;

const MAX_LENGTH: usize = 8 << 10;
const MAX_DEPTH: usize = 96;
/// An expression that nests no deeper fits on the stack of a worker thread.
const SHALLOW: usize = 12;
const SPENT: &str = "the rules ran out of their cost budget";

/// What all the expressions about one object may spend together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    spent: u64,
}

#[derive(Clone, Debug)]
pub struct Program {
    tree: IdedExpr,
    is_shallow: bool,
}

impl Program {
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        on_deep_stack(|| {
            let mut tree = parse(source, variables)?;
            let is_shallow = prepare(&mut tree.clone(), &mut names(variables), SHALLOW).is_ok();
            meter::install(&mut tree);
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
        meter::set(budget.spent);
        if meter::step() {
            return Err(SPENT.into());
        }
        let mut scope = Context::with_env(ENVIRONMENT.clone());
        scope.set_interrupt(&meter::step);
        for (name, value) in variables {
            scope.add_variable_from_value(*name, value.clone());
        }
        // The arguments come from a client, and one panic must not end its connection.
        let outcome = catch_unwind(AssertUnwindSafe(|| scope.resolve(&self.tree)));
        budget.spent = meter::read();
        match outcome.map_err(|_| "a function cannot take its arguments")? {
            _ if budget.spent > meter::LIMIT => Err(SPENT.into()),
            Ok(value) => Ok(value),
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

/// It needs a deep stack.
fn parse(source: &str, variables: &[&str]) -> Result<IdedExpr, String> {
    if source.len() > MAX_LENGTH {
        return Err(format!("it is longer than {MAX_LENGTH} bytes"));
    }
    let parser = ENVIRONMENT.parser().enable_ident_escape_syntax(true);
    let mut tree = parser.parse(source).map_err(|error| error.to_string())?;
    prepare(&mut tree, &mut names(variables), MAX_DEPTH).map(|()| tree)
}

fn names(variables: &[&str]) -> Vec<String> {
    variables.iter().map(|name| (*name).to_owned()).collect()
}

/// Checks the names in an expression and its depth, and unescapes the names of fields.
fn prepare(node: &mut IdedExpr, names: &mut Vec<String>, levels_left: usize) -> Result<(), String> {
    if levels_left == 0 {
        return Err(format!("it nests more than {MAX_DEPTH} levels deep"));
    }
    let inner = |node: &mut IdedExpr, names: &mut Vec<String>| prepare(node, names, levels_left - 1);
    match &mut node.expr {
        Expr::Literal(_) => {}
        Expr::Ident(name) if names.contains(name) || ENVIRONMENT.types().find_type(name).is_some() => {}
        Expr::Ident(name) => return Err(format!("undeclared reference to '{name}'")),
        Expr::Select(select) if matches!(&select.operand.expr, Expr::Ident(name) if name == "authorizer") => {
            inner(&mut select.operand, names)?;
            if select.field != "requestResource" {
                return Err(format!("authorizer has no field '{}'", select.field));
            }
            let (func_name, target) = (select.field.clone(), Some(select.operand.clone()));
            node.expr = Expr::Call(CallExpr { func_name, target, args: Vec::new() });
        }
        Expr::Select(select) => {
            inner(&mut select.operand, names)?;
            select.field = unescape(&select.field);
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
                *field = unescape(field.inner()).into();
            }
            if func_name.starts_with(char::is_alphabetic) && ENVIRONMENT.function(func_name).is_none() {
                return Err(format!("flotilla has no function '{func_name}'"));
            }
            target.as_deref_mut().into_iter().chain(args).try_for_each(|node| inner(node, names))?;
        }
        Expr::Comprehension(each) => {
            inner(&mut each.iter_range, names)?;
            inner(&mut each.accu_init, names)?;
            let outer = names.len();
            names.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
            for part in [&mut each.loop_cond, &mut each.loop_step, &mut each.result] {
                inner(part, names)?;
            }
            names.truncate(outer);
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
            "!!true && !(!!false) && !!!false && --2 == 2 && ---2 == -2 && size('πέντε') == 5 && dyn(1) == 1.0",
            "'it\\'s' == \"it's\" && r'\\d' == '\\\\d' && !'٣'.matches(r'\\d') && matches('a{', 'a{')",
            "timestamp('2025-01-31T23:00:00Z').getDate('+02:00') == 1 && string(duration('90m')) == '5400s'",
            "self.ports.all(i, p, p == i + 1) && self.inner.transformList(k, v, k) == ['size'] && [2, 1].sortBy(n, n)[0] == 1",
            "self.?namespace.optMap(n, n + 'y') == optional.of('xy') && has(self.?inner.size)",
            "['b', 'a', 'b'].lastIndexOf('b') == 2 && [1].indexOf(2) == -1 && [].sum() == 0 && [1.5, 1.0].min() == 1.0",
            "[duration('1s'), duration('2s')].sum() == duration('3s') && 'a1b22'.findAll('[0-9]+', 1) == ['1']",
            "quantity('1Ki') == quantity('1024') && quantity('1').add(2).sub(quantity('500m')).asApproximateFloat() == 2.5",
            "!quantity('1m').isInteger() && quantity('-2k').sign() == -1 && quantity('2k').asInteger() == 2000 && !isQuantity('1 k')",
            "url('https://u@[::1]:80/a b?k=1&k=%32#f').getQuery() == {'k': ['1', '2']} && !isURL('a/b') && isURL('/a')",
            "url('https://u@[::1]:80/a b').getHostname() == '::1' && url('https://a:80/a b').getEscapedPath() == '/a%20b'",
            "url('/a').getHost() == '' && url('https://a:80').getPort() == '80' && !isURL('https://a:b:c/')",
            "semver('v01.2', true).compareTo(semver('1.2.0+b')) == 0 && semver('1.0.0-a').isLessThan(semver('1.0.0')) && !isSemver('1')",
            "format.named('dns1123LabelPrefix').value().validate('a-') == optional.none() && format.uuid().validate('x').hasValue()",
            "self.?ports.orValue(self.missing).first() == optional.of(1) && !self.?missing.or(self.?gone).hasValue()",
            "self.?ports.or(self.missing).value().last().value() == 2 && ![].last().hasValue() && sign(quantity('1')) == 1",
            "self.?missing.orValue(self.?gone.orValue(self.ports)) == [1, 2]",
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
    fn whatever_takes_much_time_or_memory_runs_out_of_budget() {
        let many = Vec::from_iter(0..150_000);
        let this = json!({"s": "a".repeat(300), "long": "a".repeat(100_000), "many": many, "nested": [many]});
        let variables = [("self", from_json(&this))];
        let doubled = (0..20).fold("v".into(), |inner: String, _| format!("cel.bind(v, v + v, {inner})"));
        for source in [
            "self.s.replace('a', self.s).replace('a', self.s).replace('a', self.s)",
            "self.long.split('').join(self.long)",
            "sets.contains(self.many, self.many)",
            "self.many.distinct()",
            &(0..30).fold("true".into(), |inner: String, _| format!("self.nested.all(copy, {inner})")),
            "self.many.map(n, self.long)",
            "self.many.transformMap(i, n, self.long)",
            "self.many.map(n, {'a': self.long})",
            "self.many.map(n, lists.range(1000000))",
            "self.long.indexOf(self.long.substring(50000) + 'b')",
            "self.many.all(a, self.many.all(b, true)) || true",
            &format!("cel.bind(v, self.long, {doubled})"),
        ] {
            let outcome = Program::compile(source, &["self"]).unwrap().evaluate(&variables, &mut Budget::default());
            assert_eq!(outcome.err().as_deref(), Some(SPENT), "{source}");
        }
    }

    #[test]
    fn what_kubernetes_can_afford_stays_within_the_budget() {
        let names = Vec::from_iter((0..900).map(|index| format!("a-name-of-the-usual-length-{index}")));
        let map = serde_json::Map::from_iter((0..10_000).map(|index| (index.to_string(), json!(names[0]))));
        let variables = [("self", from_json(&json!({"names": names, "map": map})))];
        for source in [
            "self.names.all(name, name in self.names) && sets.equivalent(self.names, self.names)",
            "self.names.all(a, size(self.map) > 0) && self.map.all(key, key in self.map) && self == self",
            "self.names.slice(0, 400).all(a, self.names.slice(0, 400).exists_one(b, a == b))",
        ] {
            let holds = Program::compile(source, &["self"]).unwrap().holds(&variables, &mut Budget::default());
            assert_eq!(holds, Ok(true), "{source}");
        }
    }
}
