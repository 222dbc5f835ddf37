# A pull agent inside its member. Run `flotilla register` first: it makes the namespace, and the Secret
# karmada-system/flotilla-agent, which the agent reads and renews through the API.
apiVersion: v1
kind: ServiceAccount
metadata: {name: flotilla-agent, namespace: karmada-system}
---
# A Work may hold an object of any kind, roles included.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flotilla-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
- {kind: ServiceAccount, name: flotilla-agent, namespace: karmada-system}
---
# GKE admits pods of this priority class only where a quota names it.
apiVersion: v1
kind: ResourceQuota
metadata: {name: flotilla-agent, namespace: karmada-system}
spec:
  hard: {pods: "1000"}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: flotilla-agent, namespace: karmada-system}
spec:
  # Of several, one works and the others stand by.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flotilla-agent}
    spec:
      serviceAccountName: flotilla-agent
      priorityClassName: system-cluster-critical
      # Off a dead node soon: to the hub, a silent agent is a lost cluster.
      tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      containers:
      - name: agent
        # From scripts/release. Put your own registry in front.
        image: flotilla:0.1.0
        args: [agent, "--metrics=0.0.0.0:10357"]
        ports:
        - {name: metrics, containerPort: 10357}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 10
        resources:
          requests: {cpu: 20m, memory: 64Mi}
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
