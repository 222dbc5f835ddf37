//! The output of `get`, laid out as kubectl's, with a CLUSTER column after the first.

use std::io::{self, Write};

use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_api::json_path::{JpQuery, as_text};
use flotilla_ops::members::kinds::Kind;
use flotilla_ops::members::{HUB, cluster_of};
use flotilla_ops::text::{aligned, printable};
use flotilla_search::{Form, SOURCE};
use serde_json::{Value, json};

use super::format::{self, Output};

#[derive(Default)]
pub struct Printer {
    pub output: Option<Output>,
    pub headers: bool,
    pub labels: bool,
    /// Labels that get a column each.
    pub label_columns: Vec<String>,
    pub sort_by: Option<JpQuery>,
    pub namespaces: bool,
    /// Whether names begin with their kind.
    pub kinds: bool,
    /// They only grow, so that the lines of a watch stay under their header. Empty until something is printed.
    pub widths: Vec<usize>,
}

impl Printer {
    pub fn prints_objects(&self) -> bool {
        matches!(self.output, Some(Output::Json | Output::Yaml | Output::JsonPath(_) | Output::Columns(_)))
    }

    pub fn form(&self) -> Form {
        if self.prints_objects() {
            Form::Object
        } else {
            Form::Row(if self.sort_by.is_some() { "Object" } else { "Metadata" })
        }
    }

    /// Objects, or rows.
    pub fn sort(&self, items: &mut [Value]) {
        let place: &[&str] = if self.prints_objects() { &[] } else { &["object"] };
        if let Some(path) = &self.sort_by {
            items.sort_by(|one, other| format::order(path, [one.at(place), other.at(place)]));
        }
    }

    /// A table of its own.
    pub fn print(&mut self, kind: &Kind, places: &[String], columns: &[Value], rows: &[Value]) -> io::Result<()> {
        if !rows.is_empty() && !std::mem::take(&mut self.widths).is_empty() {
            writeln!(io::stdout())?;
        }
        let mut rows = rows.to_vec();
        self.sort(&mut rows);
        self.print_rows(kind, places, columns, &rows)
    }

    /// More of the same output.
    pub fn print_changes(
        &mut self,
        kind: &Kind,
        places: &[String],
        columns: &[Value],
        items: Vec<Value>,
    ) -> io::Result<()> {
        if !self.prints_objects() {
            return self.print_rows(kind, places, columns, &items);
        }
        for object in items {
            if self.output == Some(Output::Yaml) {
                writeln!(io::stdout(), "---")?;
            }
            self.print_objects(vec![object], true)?;
        }
        Ok(())
    }

    /// `is_single` says that one name was asked for. Several clusters may still have it, and then it is a list.
    pub fn print_objects(&mut self, mut objects: Vec<Value>, is_single: bool) -> io::Result<()> {
        self.sort(&mut objects);
        if let Some(Output::Columns(columns)) = &self.output {
            let header =
                (self.headers && self.widths.is_empty()).then(|| columns.iter().map(|it| it.0.clone()).collect());
            let cell = |found: Vec<String>| if found.is_empty() { "<none>".into() } else { found.join(",") };
            let body =
                objects.iter().map(|object| columns.iter().map(|it| cell(format::found(&it.1, object))).collect());
            return write!(
                io::stdout(),
                "{}",
                aligned(&Vec::from_iter(header.into_iter().chain(body)), &mut self.widths)
            );
        }
        for object in &mut objects {
            object.unset(&["metadata", "managedFields"]);
            if cluster_of(object) == HUB {
                object.unset(&["metadata", "annotations", SOURCE]);
                object.unset_if_empty(&["metadata", "annotations"]);
            }
        }
        let document = match objects.len() {
            0 if is_single => return Ok(()),
            1 if is_single => objects.remove(0),
            _ => json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": objects}),
        };
        match &self.output {
            Some(Output::JsonPath(pieces)) => write!(io::stdout(), "{}", format::fill(pieces, &document)),
            Some(Output::Json) => writeln!(io::stdout(), "{document:#}"),
            Some(Output::Yaml) => write!(io::stdout(), "{}", codec::to_yaml(&document)),
            _ => Ok(()),
        }
    }

    fn print_rows(&mut self, kind: &Kind, places: &[String], columns: &[Value], rows: &[Value]) -> io::Result<()> {
        let text = if self.output == Some(Output::Name) {
            rows.iter().map(|row| printable(&format!("{}/{}", kind.label(), row["object"].name())) + "\n").collect()
        } else if rows.is_empty() {
            String::new()
        } else {
            let lines = self.lines(kind, places != [HUB], columns, rows);
            aligned(&lines, &mut self.widths)
        };
        io::stdout().write_all(text.as_bytes())
    }

    /// The last of `columns` is the cluster.
    fn lines(&self, kind: &Kind, with_cluster: bool, columns: &[Value], rows: &[Value]) -> Vec<Vec<String>> {
        let last = columns.len().saturating_sub(1);
        let is_shown = |index: &usize| self.output.is_some() || columns[*index]["priority"].as_i64().unwrap_or(0) == 0;
        let mut shown = Vec::from_iter((0..last).filter(is_shown));
        if with_cluster && !shown.is_empty() {
            shown.insert(1, last);
        }
        let line = |namespace: &str, cells: Vec<String>, labels: String| {
            let namespace = (self.namespaces && kind.namespaced).then(|| namespace.to_owned());
            Vec::from_iter(namespace.into_iter().chain(cells).chain(self.labels.then_some(labels)))
        };
        let names = shown.iter().map(|index| columns[*index].text(&["name"]));
        let keys = self.label_columns.iter().filter_map(|key| key.rsplit('/').next());
        let names = names.chain(keys).map(str::to_uppercase).collect();
        let header = (self.headers && self.widths.is_empty()).then(|| line("NAMESPACE", names, "LABELS".into()));
        let body = rows.iter().map(|row| {
            let cell = |index: &usize| match &row["cells"][*index] {
                Value::Null => String::new(),
                name if self.kinds && columns[*index]["format"] == "name" => {
                    format!("{}/{}", kind.label(), as_text(name))
                }
                other => as_text(other),
            };
            let object = &row["object"];
            let labels = self.label_columns.iter().map(|key| object.label(key).unwrap_or_default().into());
            line(
                object.namespace(),
                shown.iter().map(cell).chain(labels).collect(),
                pairs(&object["metadata"]["labels"]).join(","),
            )
        });
        header.into_iter().chain(body).collect()
    }
}

/// Labels or annotations as `key=value`, or else `<none>`.
pub fn pairs(map: &Value) -> Vec<String> {
    let pairs = map.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", as_text(value)));
    let pairs = Vec::from_iter(pairs);
    if pairs.is_empty() { vec!["<none>".into()] } else { pairs }
}
