{{- if .Values.hub.enabled }}
{{- $service := printf "hub.%s.svc" .Release.Namespace }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: hub, namespace: {{ quote .Release.Namespace }} }
spec:
  # Two would be two hubs. docs/high-availability.md has the way to three nodes.
  replicas: 1
  serviceName: hub
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-hub}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flotilla-hub}
    spec:
      {{- include "flotilla.pullSecrets" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Or each start would open the keys to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: hub
        image: {{ include "flotilla.image" . }}
        args:
        - serve
        - --data-dir=/data/hub
        - {{ print "--tls-san=" $service | quote }}
        - {{ print "--advertise-url=" (default (printf "https://%s:32443" $service) .Values.hub.url) | quote }}
        {{- range .Values.hub.args }}
        - {{ quote . }}
        {{- end }}
        ports:
        - {name: api, containerPort: 32443}
        # A large store takes a while to load.
        startupProbe:
          httpGet: {path: /livez, port: api, scheme: HTTPS}
          periodSeconds: 2
          failureThreshold: 300
        # A full store must stay reachable, for the deletions that mend it.
        readinessProbe:
          httpGet: {path: "/readyz?exclude=space", port: api, scheme: HTTPS}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /livez, port: api, scheme: HTTPS}
          timeoutSeconds: 10
        resources: {{ toJson .Values.hub.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: data, mountPath: /data}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      {{- if kindIs "string" .Values.hub.storageClass }}
      storageClassName: {{ quote .Values.hub.storageClass }}
      {{- end }}
      resources:
        requests: {storage: {{ quote .Values.hub.storage }} }
---
apiVersion: v1
kind: Service
metadata: {name: hub, namespace: {{ quote .Release.Namespace }} }
spec:
  type: {{ .Values.hub.serviceType }}
  selector: {app.kubernetes.io/name: flotilla-hub}
  ports:
  - {name: api, port: 32443, targetPort: api}
{{- end }}
