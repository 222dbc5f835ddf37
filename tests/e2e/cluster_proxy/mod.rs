//! The cluster proxy. What must hold for every member is here, and each file tries it on one way to a member.

mod direct;
mod memory;
mod push;
mod tunnel;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::scene::{CLUSTERS, leaves, namespace};
use crate::harness::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// One cluster's proxy on one replica.
struct Door<'a> {
    hub: &'a Hub,
    cluster: &'a str,
}

impl Door<'_> {
    fn path(&self, rest: &str) -> String {
        format!("{CLUSTERS}/{}/proxy{rest}", self.cluster)
    }

    fn wait_until_open(&self) {
        // Not `/version`, which anyone may read.
        eventually("the proxy answers", || match self.hub.send("GET", &self.path("/api/v1/nodes"), JSON, "") {
            reply if reply.code == 200 => Ok(()),
            reply => Err(reply.text),
        });
    }

    /// The arguments for `env` that run kubectl through the proxy, with or without WebSockets.
    fn kubectl_line(&self, websockets: bool, args: &[&str]) -> Vec<String> {
        let own = [
            format!("KUBECONFIG={}", self.hub.kubeconfig.display()),
            format!("KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets}"),
            format!("KUBECTL_PORT_FORWARD_WEBSOCKETS={websockets}"),
            "kubectl".into(),
            format!("--server={}{}", self.hub.url(), self.path("")),
        ];
        own.into_iter().chain(args.iter().map(ToString::to_string)).collect()
    }

    fn kubectl(&self, args: &[&str], stdin: &str) -> Output {
        run(Command::new("env").args(self.kubectl_line(true, args)), stdin)
    }

    /// Binds `subject` to a new role with these verbs on this door, and returns the binding.
    fn grant(&self, verbs: &[&str], subject: Value) -> Value {
        let name = unique("proxy");
        let rule = json!({"apiGroups": ["cluster.karmada.io"], "resources": ["clusters/proxy"], "resourceNames": [self.cluster], "verbs": verbs});
        self.hub
            .create(&json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]}));
        self.hub.create(&json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject],
        }))
    }

    /// Waits until the member takes `caller` for this user in these groups.
    #[track_caller]
    fn shows_as(&self, caller: &Api, user: &str, groups: &[&str]) {
        let path = self.path("/apis/authentication.k8s.io/v1/selfsubjectreviews");
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let seen = eventually("the member answers the caller", || {
            match caller.send("POST", &path, JSON, review.to_string()) {
                reply if reply.code == 201 => Ok(reply.body),
                reply => Err(reply.text),
            }
        });
        assert_eq!(seen["status"]["userInfo"], json!({"username": user, "groups": groups}));
    }

    fn carries_writes_and_watches(&self, member: &Api) {
        let ns = unique("proxied");
        member.create(&namespace(&ns));
        let mut events = self.hub.watch(&self.path(&format!("/api/v1/namespaces/{ns}/secrets?resourceVersion=0")));
        // Larger than what a tunnel's stream has in flight.
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "big", "namespace": ns}, "data": {"a": "QUJD".repeat(300_000)},
        });
        self.kubectl(&["create", "-f", "-"], &secret.to_string()).ok();
        assert!(member.get(&path_of(&secret)).unwrap()["data"] == secret["data"]);
        let added = events.next().unwrap();
        assert!(added["object"]["data"] == secret["data"], "{} {}", added["type"], added["object"]["message"]);
        self.kubectl(&["-n", &ns, "delete", "secret", "big"], "").ok();
        assert_eq!(events.next().unwrap()["type"], "DELETED");
        leaves(member, &secret);

        let watches = || {
            let metrics = member.send("GET", "/metrics", JSON, "").text;
            let is_ours = |line: &&str| {
                line.starts_with("apiserver_longrunning")
                    && line.contains(r#"resource="limitranges",scope="namespace""#)
            };
            metrics.lines().find(is_ours).and_then(|line| line.rsplit(' ').next()?.parse::<u32>().ok())
        };
        let watcher = Process::start("env", self.kubectl_line(true, &["-n", &ns, "get", "limitranges", "--watch"]));
        eventually("the member has the watch", || watches() == Some(1));
        drop(watcher);
        eventually("a quiet watch ends when its caller leaves", || watches() == Some(0));
    }

    fn carries_logs_exec_and_port_forward(&self, member: &Api) {
        let pod = StreamingPod::start(member, "default");
        assert_eq!(self.kubectl(&["logs", &pod.name], "").ok(), StreamingPod::LOG);
        let mut following = Process::start("env", self.kubectl_line(true, &["logs", "-f", &pod.name]));
        following.wait_until(|following| following.log() == StreamingPod::LOG);
        assert!(self.kubectl(&["exec", &pod.name, "--", "false"], "").err().contains("exit code 3"));

        let input = "0123456789abcde\n".repeat(100_000);
        for websockets in [true, false] {
            // At this level kubectl says when it falls back from WebSockets to SPDY.
            let exec = self.kubectl_line(websockets, &["-v=4", "exec", "-i", &pod.name, "--", "cat"]);
            let exec = run(Command::new("env").args(exec), &input);
            assert!(!exec.stderr.contains("fallback"), "{}", exec.stderr);
            assert!(exec.ok() == input, "websockets: {websockets}");

            let port = free_port();
            let forward = ["-v=4", "port-forward", "--address=127.0.0.1", &pod.name, &format!("{port}:80")];
            let mut forward = Process::start("env", self.kubectl_line(websockets, &forward));
            forward.wait_until(|forward| forward.log().contains("Forwarding from"));
            let (mut connection, mut echo) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), [0; 4]);
            connection.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            connection.write_all(b"ping").unwrap();
            connection.read_exact(&mut echo).unwrap();
            assert_eq!(&echo, b"ping");
            assert!(!forward.log().contains("fallback"), "{}", forward.log());
        }
    }

    fn needs_rights_on_both_sides(&self, member: &Api) {
        let (hub, name) = (self.hub, unique("ann"));
        let ann = hub.with_header("Impersonate-User", &name).with_header("Impersonate-Group", "never-granted");
        let (maps, secrets) = (self.path("/api/v1/configmaps"), self.path("/api/v1/secrets"));
        let refusal =
            |path: &str| Some(ann.send("GET", path, JSON, "")).filter(|reply| reply.code == 403).unwrap().text;
        assert!(refusal(&maps).contains("clusters/proxy"));

        let reading = self.grant(&["get"], json!({"kind": "User", "name": name}));
        eventually("the member itself refuses", || refusal(&maps).contains("cannot list resource"));
        member.kubectl(&["create", "clusterrolebinding", &name, "--clusterrole=view", "--user", &name]).ok();
        eventually("both sides allow it", || ann.send("GET", &maps, JSON, "").code == 200);
        assert!(refusal(&secrets).contains(&name));
        assert!(refusal(&format!("{CLUSTERS}/another/proxy/api")).contains("clusters/proxy"));
        let upgrading = ann.with_header("Connection", "Upgrade").with_header("Upgrade", "websocket");
        assert!(upgrading.send("GET", &maps, JSON, "").text.contains("cannot create resource"));
        hub.delete(&path_of(&reading));
        assert!(refusal(&maps).contains("clusters/proxy"));

        self.shows_as(hub, "system:admin", &["system:masters", "system:authenticated"]);
        self.grant(&["create"], json!({"kind": "Group", "name": "dev"}));
        self.shows_as(&ann.with_header("Impersonate-Group", "dev"), &name, &["dev", "system:authenticated"]);
        hub.kubectl(&["create", "serviceaccount", &name]).ok();
        self.grant(&["create"], json!({"kind": "ServiceAccount", "namespace": "default", "name": name}));
        self.shows_as(
            &hub.with_token(hub.kubectl(&["create", "token", &name]).ok().trim()),
            &format!("system:serviceaccount:default:{name}"),
            &["system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"],
        );
    }
}
