# Apply this to the hub. It is all that `flotilla ingress` may do there. docs/ingress.md has the steps.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla-ingress
  labels: {karmada.io/system: "true"} # No policy sends it to a member.
rules:
- {apiGroups: [networking.karmada.io], resources: [multiclusteringresses], verbs: [get, list, watch]}
- {apiGroups: [networking.karmada.io], resources: [multiclusteringresses/status], verbs: [patch]}
- {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [cluster.karmada.io], resources: [clusters], verbs: [list, watch]}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses, gateways, httproutes, grpcroutes, backendtlspolicies]
  verbs: [get, list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gatewayclasses/status, gateways/status, httproutes/status, grpcroutes/status, backendtlspolicies/status]
  verbs: [patch]
- {apiGroups: [gateway.networking.k8s.io], resources: [referencegrants], verbs: [list, watch]}
- {apiGroups: [multicluster.x-k8s.io], resources: [serviceimports], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]} # A listener may choose routes by their labels.
- {apiGroups: [""], resources: [events], verbs: [create]}
# It reaches no Secret. Each namespace grants its own certificates, by name.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla-ingress
  labels: {karmada.io/system: "true"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: flotilla-ingress}
subjects:
- {kind: ServiceAccount, namespace: karmada-system, name: ingress}
---
# It renews its own token. `flotilla kubeconfig --revoke` voids them all.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: flotilla-ingress, namespace: karmada-system}
rules:
- {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [ingress], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: flotilla-ingress, namespace: karmada-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flotilla-ingress}
subjects:
- {kind: ServiceAccount, namespace: karmada-system, name: ingress}
---
# Each replica reports here where it sends, so that a removal can wait for its requests, and a rollout can count them.
apiVersion: v1
kind: Namespace
metadata:
  name: flotilla-traffic
  labels: {karmada.io/system: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flotilla-front-door
  namespace: flotilla-traffic
  labels: {karmada.io/system: "true"}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flotilla-ingress
  namespace: flotilla-traffic
  labels: {karmada.io/system: "true"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flotilla-front-door}
subjects:
- {kind: ServiceAccount, namespace: karmada-system, name: ingress}
