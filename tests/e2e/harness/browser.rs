//! Real Chromium, headless, driven through chromedriver. Each one has a new, empty profile.

use std::env;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::{Process, Reply, block_on, eventually, free_port, scratch};

const TIMEOUT: Duration = Duration::from_secs(120);
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";

pub struct Browser {
    /// The URL of its session.
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn start() -> Self {
        let (port, profile) = (free_port(), format!("--user-data-dir={}", scratch("profile").display()));
        let root = format!("http://127.0.0.1:{port}");
        let mut driver = Process::start("chromedriver", [format!("--port={port}")]);
        driver.wait_until(|_| plain_http("GET", &format!("{root}/status"), &[], "").code == 200);
        let path = env::var_os("PATH").unwrap();
        let mut places =
            env::split_paths(&path).flat_map(|dir| ["chromium", "chromium-browser"].map(|name| dir.join(name)));
        let binary = places.find(|file| file.is_file()).expect("chromium is on PATH: scripts/test sees to that");
        // Chromium's sandbox refuses to start as root.
        let no_sandbox = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let args = Vec::from_iter(FLAGS.split_whitespace().chain([profile.as_str()]).chain(no_sandbox));
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": binary, "args": args}, "goog:loggingPrefs": {"browser": "WARNING"},
        }}});
        let started = plain_http("POST", &format!("{root}/session"), &[], &wanted.to_string()).ok();
        Self { session: format!("{root}/session/{}", started["value"]["sessionId"].as_str().unwrap()), _driver: driver }
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.command("url", json!({"url": url})).ok();
    }

    #[track_caller]
    pub fn resize(&self, width: u32) {
        let size = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.command("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size})).ok();
    }

    /// Runs the body of a function in the page, and awaits what it returns.
    #[track_caller]
    pub fn eval(&self, script: &str) -> Value {
        self.command("execute/sync", json!({"script": script, "args": []})).ok()["value"].take()
    }

    /// The visible text of all that a selector matches, with single spaces between the words.
    pub fn text(&self, selector: &str) -> String {
        let script =
            format!("return [...document.querySelectorAll({})].map(one => one.innerText).join(' ')", json!(selector));
        Vec::from_iter(self.eval(&script).as_str().unwrap().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn shows(&self, selector: &str, wanted: &str) {
        eventually(&format!("{selector} shows {wanted:?}"), || match self.text(selector) {
            text if text.contains(wanted) => Ok(()),
            _ => Err((self.text("body"), self.complaints())),
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", &json!({}));
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, keys: &str) {
        self.act(selector, "value", &json!({"text": keys}));
    }

    /// The console's errors and warnings since the last call, which include whatever the page's CSP has blocked.
    pub fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.command("se/log", json!({"type": "browser"})).ok()["value"].take()).unwrap()
    }

    /// Tries again if the element is not there yet, or has just been replaced.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: &Value) {
        eventually(&format!("{selector} takes a {action}"), || {
            let found = self.command("element", json!({"using": "css selector", "value": selector}));
            let Some(id) = found.body["value"]["element-6066-11e4-a52e-4f735466cecf"].as_str() else {
                return Err(found.text);
            };
            let done = self.command(&format!("element/{id}/{action}"), body.clone());
            if done.code == 200 { Ok(()) } else { Err(done.text) }
        });
    }

    fn command(&self, path: &str, body: Value) -> Reply {
        plain_http("POST", &format!("{}/{path}", self.session), &[], &body.to_string())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        plain_http("DELETE", &self.session, &[], "");
    }
}

/// One request without TLS. It never fails the test.
pub fn plain_http(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let request = http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let exchange = async {
        let request = request.body(Full::new(Bytes::copy_from_slice(body.as_bytes())))?;
        let (head, body) = Client::builder(TokioExecutor::new()).build_http().request(request).await?.into_parts();
        let text = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        let body = serde_json::from_str(&text).unwrap_or_default();
        anyhow::Ok(Reply { code: head.status.as_u16(), headers: head.headers, text, body })
    };
    let reply = block_on(async { tokio::time::timeout(TIMEOUT, exchange).await? });
    reply.unwrap_or_else(|error| Reply { text: format!("{error:#}"), ..Reply::default() })
}
