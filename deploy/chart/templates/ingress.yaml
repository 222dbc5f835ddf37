{{- if .Values.ingress.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: ingress, namespace: {{ quote .Release.Namespace }} }
---
# All that it does in the member is to store its renewed credential.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ingress, namespace: {{ quote .Release.Namespace }} }
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ quote .Values.ingress.secret }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ingress, namespace: {{ quote .Release.Namespace }} }
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ingress}
subjects:
- {kind: ServiceAccount, name: ingress, namespace: {{ quote .Release.Namespace }} }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingress, namespace: {{ quote .Release.Namespace }} }
spec:
  replicas: {{ .Values.ingress.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-ingress}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flotilla-ingress}
    spec:
      {{- include "flotilla.pullSecrets" . }}
      serviceAccountName: ingress
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: flotilla-ingress}
      containers:
      - name: ingress
        image: {{ include "flotilla.image" . }}
        args:
        - ingress
        - --kubeconfig=/etc/flotilla/kubeconfig
        - {{ printf "--kubeconfig-secret=%s/%s" .Release.Namespace .Values.ingress.secret | quote }}
        - {{ print "--class=" .Values.ingress.class | quote }}
        - --threads=2
        - --metrics=0.0.0.0:10254
        - --metrics-token-file=/etc/flotilla/metrics-token
        {{- range .Values.ingress.args }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: http, containerPort: 8080}
        - {name: https, containerPort: 8443}
        - {name: metrics, containerPort: 10254}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
        lifecycle:
          # The load balancer must stop sending before the pod stops listening.
          preStop:
            sleep: {seconds: 10}
        resources: {{ toJson .Values.ingress.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: hub, mountPath: /etc/flotilla, readOnly: true}
      volumes:
      - name: hub
        secret: {secretName: {{ quote .Values.ingress.secret }}, defaultMode: 288} # 0440
---
apiVersion: v1
kind: Service
metadata: {name: ingress, namespace: {{ quote .Release.Namespace }} }
spec:
  type: {{ .Values.ingress.serviceType }}
  {{- if ne .Values.ingress.serviceType "ClusterIP" }}
  # Keeps the client's address.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {app.kubernetes.io/name: flotilla-ingress}
  ports:
  - {name: http, port: 80, targetPort: http}
  - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ingress, namespace: {{ quote .Release.Namespace }} }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-ingress}
{{- end }}
