//! What a route asks for besides a back end, whether annotations or Gateway API's filters say it. The ingress obeys it.

use ipnet::IpNet;

use super::template::Template;

/// The default lets everyone in, and changes nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    /// `None` is everywhere.
    pub allowed: Option<Vec<IpNet>>,
    pub denied: Vec<IpNet>,
    pub limits: Option<Limits>,
    pub cors: Option<Cors>,
    /// Where a request for `/` is redirected.
    pub app_root: Option<String>,
    pub redirect: Option<Redirect>,
    pub auth: Option<Auth>,
    pub edits: Edits,
    pub affinity: Option<Affinity>,
}

/// For each client. 0 is no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub per_second: u32,
    pub per_minute: u32,
    /// How many periods' worth may come at once.
    pub burst: u32,
    pub concurrent: u32,
    pub exempt: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cors {
    pub dialect: Dialect,
    /// `*`, or `SCHEME://HOST[:PORT]` with at most one `*` in the host.
    pub origins: Vec<String>,
    /// These three are the headers' values. An empty one is not sent.
    pub methods: String,
    pub headers: String,
    pub exposed: String,
    pub credentials: bool,
    pub max_age: u64,
}

/// How CORS's wildcards are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// `*` is sent as it is, so no browser sends credentials under it. In a host it is one label.
    Nginx,
    /// With credentials, `*` is answered with what was asked for. In a host it is any number of labels.
    Gateway,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Redirect {
    pub code: u16,
    pub to: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Url(Template),
    /// The request's own URL, with these changes. A new scheme brings its usual port.
    Changed {
        scheme: Option<String>,
        host: Option<String>,
        port: Option<u16>,
        path: Option<PathEdit>,
    },
}

/// A service that is asked about each request first.
#[derive(Clone, Debug, PartialEq)]
pub struct Auth {
    pub service: AuthService,
    /// The path and the query.
    pub target: Template,
    pub method: String,
    /// Those of its answer that go on to the back end, in place of the client's own.
    pub headers: Vec<String>,
    /// Where a 401 is redirected.
    pub sign_in: Option<Template>,
    /// `X-Auth-Request-Redirect`.
    pub return_to: Template,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AuthService {
    /// Whatever the request's own host has at that path.
    SameHost,
    /// An exported Service.
    Hub { namespace: String, name: String, port: u16, is_tls: bool },
    /// Always with TLS, so that a route can neither send passwords in clear nor call what the ingress's network hides.
    Outside { host: String, port: u16 },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edits {
    pub request: Headers,
    pub response: Headers,
    pub host: Option<String>,
    pub path: Option<PathEdit>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers {
    pub set: Vec<(String, String)>,
    pub add: Vec<(String, String)>,
    pub remove: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PathEdit {
    Whole(String),
    /// Takes the place of the prefix that matched.
    Prefix(String),
    /// The whole path, and perhaps a query, from the groups of the pattern that matched.
    Groups(Template),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Affinity {
    Cookie(Cookie),
    /// Requests for which this comes out the same go to the same endpoint.
    Hash(Template),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cookie {
    pub name: String,
    /// By default, the prefix that matched.
    pub path: Option<String>,
    pub domain: Option<String>,
    pub same_site: Option<&'static str>,
    pub max_age: Option<u64>,
    /// By default, whether the request is.
    pub is_secure: Option<bool>,
}

/// Whether it can be the name of a header or a cookie, or a method.
pub fn is_token(text: &str) -> bool {
    http::HeaderName::from_bytes(text.as_bytes()).is_ok()
}

/// Whether it can be a header's value.
pub fn is_header_text(text: &str) -> bool {
    http::HeaderValue::from_str(text).is_ok()
}
