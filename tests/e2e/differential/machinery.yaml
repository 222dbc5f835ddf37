# The kinds that tune a cluster's own machinery. A hub checks little of them, so no mistakes are made in these.
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: small}
  spec:
    paramKind: {apiVersion: v1, kind: ConfigMap}
    matchConstraints:
      resourceRules: [{apiGroups: [absent.example.com], apiVersions: [v1], operations: [CREATE], resources: [things]}]
    validations: [{expression: "object.spec.size < 5"}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: small}
  spec:
    policyName: small
    validationActions: [Deny]
    paramRef: {name: limits, parameterNotFoundAction: Allow}
    matchResources: {objectSelector: {matchLabels: {a: b}}}
- apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: sandbox}
  handler: runsc
  overhead: {podFixed: {cpu: "0.25"}}
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  metadata: {name: batch}
  spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {queues: 16}}}}
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  metadata: {name: batch}
  spec:
    priorityLevelConfiguration: {name: batch}
    rules:
    - subjects: [{kind: User, user: {name: nobody}}]
      nonResourceRules: [{verbs: [get], nonResourceURLs: [/absent]}]
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu.example.com}
  spec: {selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}]}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: gpu, namespace: $NS}
  spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu.example.com}}]}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: gpu, namespace: $NS}
  spec: {spec: {devices: {requests: [{name: any, firstAvailable: [{name: all, deviceClassName: gpu.example.com, allocationMode: All}]}]}}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: node-1-gpu}
  spec: {driver: gpu.example.com, nodeName: node-1, pool: {name: node-1, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu-0}]}
- apiVersion: storage.k8s.io/v1
  kind: CSINode
  metadata: {name: node-1}
  spec: {drivers: [{name: disk.example.com, nodeID: one}]}
- apiVersion: storage.k8s.io/v1
  kind: CSIStorageCapacity
  metadata: {name: fast, namespace: $NS}
  storageClassName: fast
  capacity: 1024Gi
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: data}
  spec: {attacher: disk.example.com, nodeName: node-1, source: {persistentVolumeName: data}}
- apiVersion: networking.k8s.io/v1
  kind: IPAddress
  metadata: {name: 192.0.2.7}
  spec: {parentRef: {group: example.com, resource: gateways, namespace: shop, name: front}}
- apiVersion: networking.k8s.io/v1
  kind: ServiceCIDR
  metadata: {name: more}
  spec: {cidrs: [192.0.2.128/25]}
