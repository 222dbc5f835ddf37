# Turn on the parts that this cluster is to run.
image:
  # From scripts/release. Put your own registry in front.
  repository: flotilla
  # The chart's appVersion, if empty.
  tag: ""
  pullSecrets: []

# One replica on the embedded store. Its claim outlives `helm uninstall`.
hub:
  enabled: false
  # Where clients reach it, such as https://hub.example.com:32443. By default, the Service's name.
  url: ""
  # More flags of `flotilla serve`.
  args: []
  serviceType: LoadBalancer
  storage: 10Gi
  # The cluster's default, if null.
  storageClass: null
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Run `flotilla register` first, and install into karmada-system.
agent:
  enabled: false
  replicas: 1
  args: []
  resources:
    requests: {cpu: 20m, memory: 64Mi}

# It needs a Secret with the key `kubeconfig`, and for its metrics the key `metrics-token`.
ingress:
  enabled: false
  secret: hub
  class: flotilla
  replicas: 2
  args: []
  serviceType: LoadBalancer
  resources:
    requests: {cpu: 100m, memory: 64Mi}
