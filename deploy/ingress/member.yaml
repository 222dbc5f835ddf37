# Apply this to a member, and give it the Secret `hub`. docs/ingress.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: flotilla-ingress
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: ingress, namespace: flotilla-ingress}
---
# All that it does in the member is to store its renewed credential.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ingress, namespace: flotilla-ingress}
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: [hub], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ingress, namespace: flotilla-ingress}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ingress}
subjects:
- {kind: ServiceAccount, name: ingress, namespace: flotilla-ingress}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingress, namespace: flotilla-ingress}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-ingress}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flotilla-ingress}
    spec:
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
        image: flotilla:0.1.0 # From scripts/release. Put your own registry in front.
        args:
        - ingress
        - --kubeconfig=/etc/flotilla/kubeconfig
        - --kubeconfig-secret=flotilla-ingress/hub
        - --class=flotilla
        - --threads=2
        - --metrics=0.0.0.0:10254
        - --metrics-token-file=/etc/flotilla/metrics-token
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
        resources:
          requests: {cpu: 100m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: hub, mountPath: /etc/flotilla, readOnly: true}
      volumes:
      - name: hub
        secret: {secretName: hub, defaultMode: 288} # 0440
---
apiVersion: v1
kind: Service
metadata: {name: ingress, namespace: flotilla-ingress}
spec:
  type: LoadBalancer
  # Keeps the client's address.
  externalTrafficPolicy: Local
  selector: {app.kubernetes.io/name: flotilla-ingress}
  ports:
  - {name: http, port: 80, targetPort: http}
  - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ingress, namespace: flotilla-ingress}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: flotilla-ingress}
