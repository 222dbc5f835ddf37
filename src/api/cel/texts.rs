//! Kubernetes' functions that check a string: Go's regular expressions, and named formats.

use std::cell::RefCell;
use std::rc::Rc;

use cel::common::types::{INT_TYPE, STRING_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Env, Value};
use regex::Regex;

use super::library::{Declared, Named, Outcome, function, named, optional, text};
use crate::effort;
use crate::schema::{go_regex, has_format};
use crate::validation::syntax::{DNS_LABEL, LABEL_VALUE, QUALIFIED_NAME, SERVICE_NAME, SUBDOMAIN};

const FORMATS: [&str; 13] = [
    "byte",
    "date",
    "datetime",
    "dns1035Label",
    "dns1035LabelPrefix",
    "dns1123Label",
    "dns1123LabelPrefix",
    "dns1123Subdomain",
    "dns1123SubdomainPrefix",
    "labelValue",
    "qualifiedName",
    "uri",
    "uuid",
];

#[derive(Debug, PartialEq, Eq)]
struct Format(&'static str);

named!(Format, "kubernetes.NamedFormat");

pub(super) fn declare(env: &mut Env) -> Declared {
    function!(env, "matches", [STRING_TYPE, STRING_TYPE], matches);
    function!(env, STRING_TYPE, "matches", [STRING_TYPE], matches);
    function!(env, STRING_TYPE, "find", [STRING_TYPE], |all| {
        Ok(pattern(all)?.find(text(&all[0])).map_or("", |found| found.as_str()).into())
    });
    function!(env, STRING_TYPE, "findAll", [STRING_TYPE], find_all);
    function!(env, STRING_TYPE, "findAll", [STRING_TYPE, INT_TYPE], find_all);

    function!(env, "format.named", [STRING_TYPE], |all| {
        Ok(optional(FORMATS.into_iter().find(|name| *name == text(&all[0])).map(|name| Format(name).wrap())))
    });
    for format in FORMATS {
        let name = format!("format.{format}");
        env.add_overload_with(&name, &name, Vec::new(), move |_| {
            Ok(CowVal::Owned(Box::<dyn Val>::try_from(Format(format).wrap())?))
        })?;
    }
    function!(env, Format::cel_type(), "validate", [STRING_TYPE], |all| {
        Ok(optional(Format::of(&all[0])?.fault(text(&all[1])).map(|fault| vec![fault].into())))
    });
    Ok(())
}

fn pattern(arguments: &[Value]) -> Result<Rc<Regex>, String> {
    thread_local! {
        /// A loop asks for the same one at each step.
        static LAST: RefCell<Option<(String, Rc<Regex>)>> = const { RefCell::new(None) };
    }
    let source = text(&arguments[1]);
    LAST.with_borrow_mut(|last| match last {
        Some((known, compiled)) if known == source => Ok(compiled.clone()),
        _ => Ok(last.insert((source.into(), go_regex(source).map_err(|error| error.to_string())?.into())).1.clone()),
    })
}

fn matches(arguments: &[Value]) -> Outcome {
    Ok(pattern(arguments)?.is_match(text(&arguments[0])).into())
}

/// A third argument that is not negative limits the count.
fn find_all(arguments: &[Value]) -> Outcome {
    let limit = if let Some(Value::Int(limit)) = arguments.get(2) { usize::try_from(*limit).ok() } else { None };
    let pattern = pattern(arguments)?;
    let found =
        pattern.find_iter(text(&arguments[0])).take(limit.unwrap_or(usize::MAX)).take_while(|_| !effort::is_over());
    Ok(Vec::from_iter(found.map(|found| found.as_str())).into())
}

impl Format {
    fn fault(&self, text: &str) -> Option<String> {
        // Something is still to follow a prefix, so it may end in a dash.
        let (name, text) = match self.0.strip_suffix("Prefix") {
            Some(name) if text.len() > 1 && text.ends_with('-') => (name, format!("{text}a")),
            name => (name.unwrap_or(self.0), text.into()),
        };
        let syntax = match name {
            "dns1035Label" => SERVICE_NAME,
            "dns1123Label" => DNS_LABEL,
            "dns1123Subdomain" => SUBDOMAIN,
            "labelValue" => LABEL_VALUE,
            "qualifiedName" => QUALIFIED_NAME,
            _ => return (!has_format(name, &text)).then(|| format!("must be a valid {name}")),
        };
        (!(syntax.accepts)(&text)).then(|| syntax.rule.into())
    }
}
