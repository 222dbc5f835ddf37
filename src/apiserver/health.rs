//! `/livez`, `/readyz`, `/healthz` and `/version`: all that is served without credentials.
//!
//! A failing store makes the server unready but leaves it alive, since a restart would not bring the store back.
//! Why a check failed goes to the log, and not to a stranger.

use std::fmt::Write;
use std::time::Duration;

use flotilla_api::error::ApiError;
use http::StatusCode;
use serde_json::json;

use super::ApiServer;
use super::accept::Encoding;
use super::action::Target;
use super::pipeline::Request;
use super::response::{self, Response, TEXT};

/// The release of Kubernetes whose API is served.
const MINOR_VERSION: &str = "34";
const STORE_TIMEOUT: Duration = Duration::from_secs(2);
const READINESS: [Check; 4] = [Check::Ping, Check::Store, Check::Space, Check::Shutdown];

#[derive(Clone, Copy)]
enum Check {
    Ping,
    Store,
    Space,
    Shutdown,
}

/// `None` if the request is for something else.
pub(super) async fn answer(server: &ApiServer, request: &Request) -> Option<Result<Response, ApiError>> {
    let Target::Path(path) = &request.action.target else { return None };
    let path = path.strip_prefix('/').filter(|_| request.action.is_read())?;
    let (probe, only) = path.split_once('/').unwrap_or((path, ""));
    let checks: &[Check] = match probe {
        "version" if only.is_empty() => return Some(Ok(version())),
        "livez" => &[Check::Ping],
        "healthz" => &[Check::Ping, Check::Store],
        "readyz" => &READINESS,
        _ => return None,
    };
    let checks = Vec::from_iter(checks.iter().copied().filter(|check| only.is_empty() || check.name() == only));
    Some(if checks.is_empty() { Err(response::no_such_path()) } else { Ok(run(server, request, probe, &checks).await) })
}

/// With the reason, for someone who may know it.
pub(super) async fn readiness(server: &ApiServer) -> Result<(), String> {
    for check in READINESS {
        check.run(server).await?;
    }
    Ok(())
}

async fn run(server: &ApiServer, request: &Request, probe: &str, checks: &[Check]) -> Response {
    let (mut report, mut healthy) = (String::new(), true);
    for check in checks {
        let name = check.name();
        let (sign, verdict) = if request.query.all("exclude").any(|excluded| excluded == name) {
            ('+', "excluded: ok")
        } else if let Err(error) = check.run(server).await {
            if !matches!(check, Check::Shutdown | Check::Space) {
                tracing::warn!(probe, check = name, error, "health check failed");
            }
            healthy = false;
            ('-', "failed: reason withheld")
        } else {
            ('+', "ok")
        };
        let _ = writeln!(report, "[{sign}]{name} {verdict}");
    }
    match (healthy, request.query.flag("verbose")) {
        (true, None) => response::whole(StatusCode::OK, TEXT, "ok"),
        (true, _) => response::whole(StatusCode::OK, TEXT, format!("{report}{probe} check passed\n")),
        _ => response::whole(StatusCode::INTERNAL_SERVER_ERROR, TEXT, format!("{report}{probe} check failed\n")),
    }
}

impl Check {
    fn name(self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::Store => "store",
            Self::Space => "space",
            Self::Shutdown => "shutdown",
        }
    }

    async fn run(self, server: &ApiServer) -> Result<(), String> {
        match self {
            Self::Store => match tokio::time::timeout(STORE_TIMEOUT, server.registry.sync()).await {
                Ok(synced) => synced.map_err(|error| error.message),
                Err(_) => Err(format!("no answer within {STORE_TIMEOUT:?}")),
            },
            // An etcd that does not answer is the other check's business.
            Self::Space => {
                let checked = tokio::time::timeout(STORE_TIMEOUT / 4, server.registry.store().check_space()).await;
                checked.unwrap_or(Ok(())).map_err(|error| error.to_string())
            }
            Self::Shutdown if server.leaving.is_cancelled() => Err("the server is stopping".into()),
            Self::Ping | Self::Shutdown => Ok(()),
        }
    }
}

fn version() -> Response {
    // As Go spells them.
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let version = json!({
        "major": "1",
        "minor": MINOR_VERSION,
        // After a `+`, since charts' `kubeVersion` constraints refuse what looks like a pre-release.
        "gitVersion": format!("v1.{MINOR_VERSION}.0+flotilla.{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{architecture}", std::env::consts::OS),
    });
    response::document(StatusCode::OK, Encoding::Json, &version)
}
