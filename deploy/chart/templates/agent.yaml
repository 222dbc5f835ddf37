{{- if .Values.agent.enabled }}
{{- if ne .Release.Namespace "karmada-system" }}
{{- fail "the agent keeps its credential in karmada-system: add -n karmada-system" }}
{{- end }}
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
  replicas: {{ .Values.agent.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flotilla-agent}
    spec:
      {{- include "flotilla.pullSecrets" . }}
      serviceAccountName: flotilla-agent
      priorityClassName: system-cluster-critical
      # Off a dead node soon: to the hub, a silent agent is a lost cluster.
      tolerations:
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      containers:
      - name: agent
        image: {{ include "flotilla.image" . }}
        args: {{ concat (list "agent" "--metrics=0.0.0.0:10357") .Values.agent.args | toJson }}
        ports:
        - {name: metrics, containerPort: 10357}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 10
        resources: {{ toJson .Values.agent.resources }}
        securityContext:
          runAsNonRoot: true
          readOnlyRootFilesystem: true
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
{{- end }}
