//! nginx and HAProxy, set up to do what the ingress does, and tuned.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::common::{HOSTS, ORIGIN_PORT, Server, start_nginx};
use super::{HOST, TLS_OFFSET};

pub fn origin_tls(dir: &Path) -> String {
    let listens = HOSTS.map(|host| format!("listen {host}:{} ssl backlog=4096;", ORIGIN_PORT + TLS_OFFSET)).concat();
    format!("{listens} {}", nginx_tls(dir))
}

/// All three then use AES-256-GCM.
fn nginx_tls(dir: &Path) -> String {
    let pem = dir.join("tls.pem").display().to_string();
    format!("ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv1.3;")
}

pub fn nginx(dir: &Path) -> Result<Server> {
    let (port, root) = (ORIGIN_PORT + 6, dir.display());
    let upstream = |name: &str, port: u16| {
        let servers = HOSTS.map(|host| format!("server {host}:{port};")).concat();
        format!("upstream {name} {{ {servers} keepalive 256; keepalive_requests 100000000; }}")
    };
    let config = format!(
        "events {{ worker_connections 4096; multi_accept on; }}
        http {{
            access_log {root}/nginx.log combined buffer=64k flush=1s;
            keepalive_requests 100000000;
            {} {} {}
            proxy_http_version 1.1; proxy_set_header Connection '';
            proxy_buffers 8 64k; proxy_max_temp_file_size 0;
            proxy_set_header Host $http_host; proxy_set_header X-Real-IP $remote_addr;
            proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Port $server_port;
            server {{
                listen {HOST}:{port} backlog=4096 deferred; listen {HOST}:{secure} ssl backlog=4096 deferred;
                server_name shop.test;
                location / {{ proxy_pass http://plain; }}
            }}
            server {{
                listen {HOST}:{secure} ssl; server_name secure.test;
                proxy_ssl_verify on; proxy_ssl_trusted_certificate {root}/tls.pem; proxy_ssl_name secure.test;
                proxy_ssl_protocols TLSv1.3;
                location / {{ proxy_pass https://secure; }}
            }}
        }}",
        upstream("plain", ORIGIN_PORT),
        upstream("secure", ORIGIN_PORT + TLS_OFFSET),
        nginx_tls(dir),
        secure = port + TLS_OFFSET,
    );
    start_nginx("nginx", port, dir, &config)
}

pub fn haproxy(dir: &Path) -> Result<Server> {
    let (port, root) = (ORIGIN_PORT + 7, dir.display());
    let servers = |port: u16, more: &str| HOSTS.map(|host| format!("server {host} {host}:{port} {more}\n")).concat();
    let config = format!(
        "global\nnbthread 1\nmaxconn 2000\nmaxpipes 32\ntune.pipesize 1048576\ntune.bufsize 65536
        defaults\nmode http\noption splice-auto\nhttp-reuse always\ntimeout connect 2s\ntimeout client 1m\ntimeout server 1m
        frontend front\nbind {HOST}:{port} defer-accept\nbind {HOST}:{} defer-accept ssl crt {root}/tls.pem\noption forwardfor
        log stdout format raw local0\noption httplog
        http-request set-header X-Real-IP %[src]\nhttp-request set-header X-Forwarded-Proto %[ssl_fc,iif(https,http)]
        http-request set-header X-Forwarded-Host %[req.hdr(host)]\nhttp-request set-header X-Forwarded-Port %fp
        use_backend secure if {{ req.hdr(host) secure.test }}\ndefault_backend plain
        backend plain\n{}backend secure\n{}",
        port + TLS_OFFSET,
        servers(ORIGIN_PORT, ""),
        servers(ORIGIN_PORT + TLS_OFFSET, &format!("ssl verify required ca-file {root}/tls.pem verifyhost secure.test")),
    );
    let log = File::create(dir.join("haproxy.log"))?;
    Server::start("HAProxy", port, dir, &config, Command::new("haproxy").args(["-db", "-f"]).stdout(log))
}
