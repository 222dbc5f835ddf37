//! OpenTofu, with the `kubernetes` provider.

use std::process::Command;

use super::*;

const MAIN: &str = r#"
terraform {
  required_providers {
    kubernetes = { source = "registry.terraform.io/hashicorp/kubernetes" }
  }
}
variable "namespace" {}
variable "image" {}
variable "timeout" { default = "60s" }

resource "kubernetes_manifest" "policy" {
  manifest = {
    apiVersion = "policy.karmada.io/v1alpha1"
    kind       = "PropagationPolicy"
    metadata   = { name = "all", namespace = var.namespace }
    spec = {
      resourceSelectors = [{ apiVersion = "*", kind = "*", namespace = var.namespace }]
      placement         = { clusterAffinity = { clusterNames = ["cluster-1", "cluster-2"] } }
    }
  }
}

resource "kubernetes_service_v1" "web" {
  metadata {
    name      = "web"
    namespace = var.namespace
  }
  spec {
    selector = { app = "web" }
    port { port = 80 }
  }
}

resource "kubernetes_deployment_v1" "web" {
  depends_on = [kubernetes_manifest.policy]
  metadata {
    name      = "web"
    namespace = var.namespace
  }
  spec {
    replicas = 2
    selector { match_labels = { app = "web" } }
    template {
      metadata { labels = { app = "web" } }
      spec {
        container {
          name  = "main"
          image = var.image
        }
      }
    }
  }
  timeouts { update = var.timeout }
}
"#;

#[test]
fn it_waits_for_every_member_and_then_has_nothing_to_change() {
    let s = Scene::new(Backend::Embedded);
    let (root, web) = (directory(&[("main.tf", MAIN)]), s.deployment("web", 2));
    let tofu = |args: &[&str], image: &str| {
        let mut tofu = Command::new("tofu");
        tofu.current_dir(&root).env("KUBE_CONFIG_PATH", &s.hub.kubeconfig).args(args).arg("-no-color");
        run(tofu.env("TF_VAR_namespace", &s.ns).env("TF_VAR_image", image), "")
    };
    tofu(&["init", &format!("-plugin-dir={ROOT}/.tools/plugins")], "").ok();
    for image in ["nginx:1.27", "nginx:1.28"] {
        tofu(&["apply", "-auto-approve"], image).ok();
        for member in s.members.iter() {
            let copy = member.get(&path_of(&web)).unwrap();
            assert_eq!(copy["spec"]["template"]["spec"]["containers"][0]["image"], image);
            assert_eq!([&copy["status"]["updatedReplicas"], &copy["status"]["availableReplicas"]], [2, 2]);
        }
        arrives(&s.hub, &web, |web| web["metadata"]["annotations"]["propagationpolicy.karmada.io/name"] == "all");
        tofu(&["plan", "-detailed-exitcode"], image).ok();
    }
    s.hub.create(&breaking(&s));
    let error = tofu(&["apply", "-auto-approve", "-var=timeout=5s"], "nginx:1.29").err();
    assert!(error.contains("Waiting for rollout to finish"), "{error}");
    tofu(&["destroy", "-auto-approve"], "").ok();
    leaves(&s.members[1], &web);
}
