apiVersion: v2
name: flotilla
description: A flotilla hub, a pull agent or the ingress
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
