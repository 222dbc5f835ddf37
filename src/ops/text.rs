//! Reports as text: columns and names. No cell of a table can command the terminal.

use std::fmt;
use std::path::Path;

/// Rows under a header.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let lines = Vec::from_iter([header.map(String::from)].into_iter().chain(rows).map(Vec::from));
    aligned(&lines, &mut Vec::new())
}

/// Writes rows in aligned columns, each row after `indent`.
pub fn columns<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    indent: &str,
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let text = aligned(&Vec::from_iter(rows.into_iter().map(Vec::from)), &mut Vec::new());
    text.lines().try_for_each(|line| writeln!(f, "{indent}{line}"))
}

/// Lines in columns that are at least as wide as `widths`, which grows to fit them.
pub fn aligned(lines: &[Vec<String>], widths: &mut Vec<usize>) -> String {
    for line in lines {
        widths.resize(widths.len().max(line.len()), 0);
        line.iter().zip(widths.iter_mut()).for_each(|(cell, width)| *width = cell.chars().count().max(*width));
    }
    let padded = |line: &Vec<String>| {
        let cells = line
            .iter()
            .zip(widths.iter())
            .map(|(cell, width)| printable(cell) + &" ".repeat(width + 3 - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    lines.iter().map(padded).collect()
}

/// Text from a member, without the characters that would command a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// `Deployment shop/web`, or `ClusterRole reader`.
pub fn title(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })
}

/// `1 copy`, or `2 copies`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// The line that points a shell's kubectl at a kubeconfig.
pub fn export_line(kubeconfig: &Path) -> String {
    format!("export KUBECONFIG={}", quoted(kubeconfig))
}

/// An absolute path, as one word for a shell.
pub fn quoted(path: &Path) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into()).display().to_string();
    match path.chars().all(|c| c.is_alphanumeric() || "/._-+@".contains(c)) {
        true => path,
        false => format!("'{}'", path.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_command_the_terminal_or_break_its_line() {
        let lines = [["NAME", "NOTE"], ["é\u{1b}[2J", "a\nb"]].map(|line| Vec::from(line.map(String::from)));
        assert_eq!(aligned(&lines, &mut Vec::new()), "NAME    NOTE\né [2J   a b\n");
    }

    #[test]
    fn the_export_line_survives_a_shell() {
        assert_eq!(export_line("/a/b-1.kubeconfig".as_ref()), "export KUBECONFIG=/a/b-1.kubeconfig");
        assert_eq!(export_line("/it's $HOME/k".as_ref()), r"export KUBECONFIG='/it'\''s $HOME/k'");
    }
}
