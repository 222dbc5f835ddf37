//! The forms that names, keys, paths and addresses take, each with the rule that an error states.

use std::net::IpAddr;

use crate::selector::{is_dns_subdomain, is_label_key, is_label_value};

#[derive(Clone, Copy)]
pub(crate) struct Syntax {
    pub accepts: fn(&str) -> bool,
    pub rule: &'static str,
}

pub(crate) const DNS_LABEL: Syntax = Syntax {
    accepts: is_dns_label,
    rule: "must be an RFC 1123 label: at most 63 lower case letters, digits and '-', with no '-' at either end",
};

pub(crate) const SERVICE_NAME: Syntax = Syntax {
    accepts: |name| is_dns_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase()),
    rule: "must be a DNS-1035 label: at most 63 lower case letters, digits and '-', starting with a letter and not ending in '-'",
};

pub(crate) const SUBDOMAIN: Syntax = Syntax {
    accepts: is_dns_subdomain,
    rule: "must be an RFC 1123 subdomain: at most 253 lower case letters, digits, '-' and '.', with a letter or digit at each end of each part",
};

pub(super) const HOST_PATTERN: Syntax = Syntax {
    accepts: |host| is_dns_subdomain(host.strip_prefix("*.").unwrap_or(host)),
    rule: "must be a lower case DNS name, which may start with '*.'",
};

pub(super) const PATH_SEGMENT: Syntax = Syntax {
    accepts: |name| name != "." && name != ".." && name.len() <= 1024 && !name.contains(['/', '%', '\0']),
    rule: "may not be '.' or '..', contain '/' or '%', or be longer than 1024 bytes",
};

pub(crate) const QUALIFIED_NAME: Syntax = Syntax {
    accepts: is_label_key,
    rule: "must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end, after an optional DNS prefix and '/'",
};

/// As a qualified name, but its prefix may have capitals.
pub(super) const CASELESS_QUALIFIED_NAME: Syntax =
    Syntax { accepts: |key| is_label_key(key) || is_label_key(&key.to_ascii_lowercase()), ..QUALIFIED_NAME };

pub(crate) const LABEL_VALUE: Syntax = Syntax {
    accepts: is_label_value,
    rule: "a label value must be at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
};

pub(super) const CONFIG_KEY: Syntax = Syntax {
    accepts: |key| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        (1..=253).contains(&key.len()) && key.bytes().all(allowed) && key != "." && !key.starts_with("..")
    },
    rule: "a key must be at most 253 letters, digits, '-', '_' and '.', and may not be '.' or start with '..'",
};

pub(super) const VARIABLE_NAME: Syntax = Syntax {
    accepts: |name| name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'='),
    rule: "must be printable ASCII characters other than '='",
};

pub(super) const PORT_NAME: Syntax = Syntax {
    accepts: |name| {
        name.len() <= 15
            && is_dns_label(name)
            && !name.contains("--")
            && name.bytes().any(|byte| byte.is_ascii_lowercase())
    },
    rule: "a port name must be at most 15 lower case letters, digits and single inner '-', with at least one letter",
};

pub(super) const HEADER_NAME: Syntax = Syntax {
    accepts: |name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
    rule: "an HTTP header name must be letters, digits and '-'",
};

pub(super) const NO_BACKSTEPS: Syntax = Syntax { accepts: has_no_backsteps, rule: "must not contain '..'" };

pub(super) const RELATIVE_PATH: Syntax = Syntax {
    accepts: |path| !path.starts_with('/') && has_no_backsteps(path),
    rule: "must be a relative path without '..'",
};

pub(super) const IP_ADDRESS: Syntax = Syntax {
    accepts: |ip| ip.parse::<IpAddr>().is_ok(),
    rule: "must be a valid IP address, such as 10.9.8.7 or 2001:db8::1",
};

pub(super) const CIDR: Syntax = Syntax {
    accepts: |range| range.parse::<ipnet::IpNet>().is_ok(),
    rule: "must be a valid CIDR value, such as 10.9.8.0/24 or 2001:db8::/64",
};

pub(super) const PROTOCOLS: &[&str] = &["SCTP", "TCP", "UDP"];
pub(super) const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && !name.contains('.') && is_dns_subdomain(name)
}

fn has_no_backsteps(path: &str) -> bool {
    path.split('/').all(|part| part != "..")
}
