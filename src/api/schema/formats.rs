//! The `format` and `pattern` keywords of a custom resource's strings.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use super::scalar::parse_time;

const MAX_PATTERN: usize = 32 << 10;

/// A format that is not known here allows any text, as in Kubernetes.
pub(crate) fn matches(format: &str, text: &str) -> bool {
    let is_hex = |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match format {
        "date-time" | "datetime" => parse_time(text).is_some(),
        "date" => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
        "duration" => parse_duration(text).is_some(),
        "byte" => BASE64_STANDARD.decode(text).is_ok(),
        "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "cidr" => text.parse::<ipnet::IpNet>().is_ok(),
        "mac" => {
            [6, 8, 20].contains(&text.split([':', '-']).count()) && text.split([':', '-']).all(|two| is_hex(two, 2))
        }
        "uri" => text.starts_with('/') || text.split_once(':').is_some_and(|(scheme, _)| is_scheme(scheme)),
        "email" => text.rsplit_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty()),
        "hostname" => text.len() <= 255 && text.to_ascii_lowercase().split('.').all(is_label),
        "k8s-short-name" => is_label(text),
        "k8s-long-name" => text.len() <= 253 && text.split('.').all(is_label),
        "uuid" => is_hex(&text.replace('-', ""), 32),
        "uuid3" | "uuid4" | "uuid5" => matches("uuid", text) && text.replace('-', "")[12..13] == format[4..],
        "bsonobjectid" => is_hex(text, 24),
        "hexcolor" => [3, 6].into_iter().any(|length| is_hex(text.strip_prefix('#').unwrap_or(text), length)),
        _ => true,
    }
}

fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn is_scheme(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
}

/// The seconds in a duration such as `1h30m`, `1.5s` or `2d`.
pub(super) fn parse_duration(text: &str) -> Option<f64> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut seconds = (rest == "0").then_some(0.0);
    while !rest.is_empty() && rest != "0" {
        let is_number = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c))?);
        let unit;
        (unit, rest) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let unit = match unit.trim() {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            "w" => 604_800.0,
            _ => return None,
        };
        seconds = Some(seconds.unwrap_or(0.0) + number.parse::<f64>().ok()? * unit);
    }
    seconds.map(|seconds| if text.starts_with('-') { -seconds } else { seconds })
}

/// Compiles a pattern that was written for Go. There, `\d`, `\w` and `\s` are ASCII, classes do not nest or
/// intersect, and a brace that starts no count is itself.
pub(crate) fn go_regex(pattern: &str) -> Result<Regex, regex::Error> {
    // The limit on what it compiles to comes only after it has been parsed, at kilobytes for a class.
    if pattern.len() > MAX_PATTERN {
        return Err(regex::Error::Syntax(format!("it is longer than {MAX_PATTERN} bytes")));
    }
    let mut out = String::with_capacity(pattern.len());
    let (mut rest, mut in_class) = (pattern, false);
    while let Some(c) = rest.chars().next() {
        let mut taken = c.len_utf8();
        match c {
            '\\' => {
                let escaped = rest[1..].chars().next();
                taken += escaped.map_or(0, char::len_utf8);
                if rest[taken..].starts_with('{') && matches!(escaped, Some('p' | 'P' | 'x')) {
                    taken = rest.find('}').map_or(taken, |end| end + 1);
                }
                let classes =
                    [('d', "digit"), ('w', "word"), ('s', "space"), ('D', "^digit"), ('W', "^word"), ('S', "^space")];
                match (classes.iter().find(|(letter, _)| Some(*letter) == escaped), escaped) {
                    (Some((_, name)), _) if in_class => out += &format!("[:{name}:]"),
                    (Some((_, name)), _) => out += &format!("[[:{name}:]]"),
                    (None, Some(plain @ ('<' | '>'))) => out.push(plain),
                    (None, _) => out += &rest[..taken],
                }
            }
            '[' if !in_class => {
                in_class = true;
                taken = ["[^]", "[]", "["].into_iter().find(|start| rest.starts_with(start)).map_or(1, str::len);
                out += &rest[..taken];
            }
            '[' if rest.starts_with("[:") && rest.contains(":]") => {
                taken = rest.find(":]").map_or(1, |end| end + 2);
                out += &rest[..taken];
            }
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '{' if !starts_count(rest) => out += r"\{",
            _ => {
                in_class &= c != ']';
                out.push(c);
            }
        }
        rest = &rest[taken..];
    }
    Regex::new(&out)
}

fn starts_count(text: &str) -> bool {
    let after = text[1..].trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    text[1..].starts_with(|c: char| c.is_ascii_digit()) && after.starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_tell_good_text_from_bad() {
        for (format, good, bad) in [
            ("date-time", "2024-02-29T10:00:00+01:00", "2024-02-29 10:00:00Z"),
            ("date", "2024-02-29", "2023-02-29"),
            ("duration", "1h30.5m", "90"),
            ("byte", "aGk=", "aGk"),
            ("cidr", "10.0.0.0/8", "10.0.0.0"),
            ("mac", "00:1a:2B:3c:4d:5e", "00:1a:2b"),
            ("uri", "https://example.com/a", "example.com"),
            ("hostname", "Example.com", "-a.com"),
            ("uuid4", "9b2c1e5a-0d5f-4c55-8a39-1f0c9a7e2b10", "9b2c1e5a-0d5f-1c55-8a39-1f0c9a7e2b10"),
        ] {
            assert!(matches(format, good) && !matches(format, bad), "{format}");
        }
    }

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (pattern, good, bad) in [
            (r"^\d+$", "12", "١٢"),
            (r"^[\w-.]{1,253}$", "a-b.c_d", "é"),
            (r"^[[\]]+$", "[]", "a"),
            (r"^[a&&b]$", "&", "c"),
            (r"^{a}$", "{a}", "a"),
            (r"^\<\p{Lu}[[:digit:]]\>$", "<É1>", "É1"),
        ] {
            let regex = go_regex(pattern).unwrap();
            assert!(regex.is_match(good) && !regex.is_match(bad), "{pattern}");
        }
    }
}
