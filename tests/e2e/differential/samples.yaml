# One valid object or more of each built-in kind, with the fields that people use. The tests change each field in turn.
# "$NS" becomes the test's namespace.
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: full
    namespace: $NS
    labels: {app: web, example.com/tier: front}
    annotations: {example.com/note: anything at all}
  spec:
    replicas: 2
    minReadySeconds: 5
    progressDeadlineSeconds: 60
    revisionHistoryLimit: 3
    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0%}}
    selector:
      matchLabels: {app: web}
      matchExpressions: [{key: tier, operator: In, values: [front, back]}]
    template:
      metadata: {labels: {app: web, tier: front}, annotations: {note: hello}}
      spec:
        serviceAccountName: web
        restartPolicy: Always
        hostname: web
        subdomain: shop
        dnsPolicy: None
        dnsConfig: {nameservers: [10.0.0.1]}
        hostAliases: [{ip: 10.0.0.2, hostnames: [db.local]}]
        nodeSelector: {disk: ssd}
        priorityClassName: high
        imagePullSecrets: [{name: registry}]
        securityContext: {runAsUser: 1000, fsGroup: 2000, supplementalGroups: [3], seccompProfile: {type: RuntimeDefault}}
        tolerations:
          - {key: spot, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
          - {key: team, operator: Equal, value: shop}
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]
          podAntiAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - {weight: 10, podAffinityTerm: {topologyKey: host, labelSelector: {matchLabels: {app: web}}}}
        topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}]
        initContainers:
          - {name: setup, image: busybox, command: [sh, -c, "true"]}
          - {name: proxy, image: "envoy:1", restartPolicy: Always, startupProbe: {grpc: {port: 9000}}}
        containers:
          - name: main
            image: nginx:1.27
            imagePullPolicy: Never
            ports: [{name: http, containerPort: 80}, {name: dns, containerPort: 53, hostPort: 5353, protocol: UDP}]
            env:
              - {name: A, value: "1"}
              - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
              - {name: KEY, valueFrom: {secretKeyRef: {name: key, key: password}}}
              - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
            envFrom: [{prefix: APP_, configMapRef: {name: conf}}]
            resources:
              requests: {cpu: 500m, memory: 1Gi, example.com/gpu: "1"}
              limits: {cpu: "1", example.com/gpu: "1"}
            volumeMounts: [{name: conf, mountPath: /conf, subPath: app}, {name: key, mountPath: /key}]
            livenessProbe: {httpGet: {port: http, scheme: HTTPS, httpHeaders: [{name: X-Probe, value: a}]}, periodSeconds: 5}
            readinessProbe: {tcpSocket: {port: 80}, successThreshold: 2}
            lifecycle: {preStop: {exec: {command: [stop]}}}
            securityContext: {allowPrivilegeEscalation: false, privileged: false, capabilities: {drop: [ALL]}}
        volumes:
          - {name: conf, configMap: {name: conf, items: [{key: a, path: a.conf, mode: 256}]}}
          - {name: key, secret: {secretName: key, defaultMode: 256}}
          - {name: cache, emptyDir: {sizeLimit: 1Gi}}
          - {name: host, hostPath: {path: /var/log, type: Directory}}
          - {name: data, persistentVolumeClaim: {claimName: data}}
          - {name: about, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
          - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}
- apiVersion: apps/v1
  kind: Deployment
  metadata: {name: lists, namespace: $NS, labels: {a: one, b: two}, finalizers: [example.com/a, example.com/b]}
  spec:
    replicas: 1
    selector: {matchLabels: {app: web}}
    template:
      metadata: {labels: {app: web}}
      spec:
        containers:
          - name: main
            image: nginx
            args: [-a, -b]
            env: [{name: A, value: a}, {name: B, value: b}, {name: C, value: c}, {name: D, value: d}]
            ports: [{containerPort: 80}, {containerPort: 443}]
          - {name: side, image: "log:1"}
  status: {replicas: 2, readyReplicas: 1, conditions: [{type: Available, status: "True"}, {type: Progressing, status: "False"}]}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: $NS}
  spec:
    serviceName: db
    podManagementPolicy: Parallel
    updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
    persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
    selector: {matchLabels: {app: db}}
    template:
      metadata: {labels: {app: db}}
      spec: {containers: [{name: db, image: "postgres:17", volumeMounts: [{name: data, mountPath: /data}]}]}
    volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: logs, namespace: $NS}
  spec:
    updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 2}}
    selector: {matchLabels: {app: logs}}
    template:
      metadata: {labels: {app: logs}}
      spec: {hostNetwork: true, nodeSelector: {os: linux}, containers: [{name: logs, image: logs, ports: [{containerPort: 9}]}]}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: web, namespace: $NS}
  spec:
    replicas: 3
    selector: {matchLabels: {app: web}}
    template: &plain
      metadata: {labels: {app: web}}
      spec: {containers: [{name: main, image: nginx}]}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: web, namespace: $NS}, spec: {replicas: 2, template: *plain}}
- {apiVersion: v1, kind: PodTemplate, metadata: {name: web, namespace: $NS}, template: *plain}
- {apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: web, namespace: $NS}, revision: 1, data: {a: b}}
- apiVersion: v1
  kind: Pod
  metadata: {name: web, namespace: $NS}
  spec:
    activeDeadlineSeconds: 100
    containers: [{name: main, image: nginx, resources: {limits: {cpu: "1", memory: 1Gi}}}]
  status:
    phase: Running
    containerStatuses: [{name: main, ready: true, restartCount: 2, state: {running: {}}}]
- apiVersion: batch/v1
  kind: Job
  metadata: {name: once, namespace: $NS, labels: {app: batch}}
  spec:
    completions: 4
    parallelism: 2
    completionMode: Indexed
    backoffLimit: 1
    activeDeadlineSeconds: 60
    ttlSecondsAfterFinished: 600
    template: &finite
      spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: nightly, namespace: $NS}
  spec:
    schedule: 0 3 * * mon-fri
    timeZone: Europe/Paris
    concurrencyPolicy: Forbid
    startingDeadlineSeconds: 30
    failedJobsHistoryLimit: 2
    jobTemplate: {spec: {backoffLimit: 2, template: *finite}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: web, namespace: $NS}
  spec:
    scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
    minReplicas: 2
    maxReplicas: 5
    metrics:
      - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}
      - {type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 1k}}}
    behavior: {scaleDown: {stabilizationWindowSeconds: 60, policies: [{type: Pods, value: 1, periodSeconds: 30}]}}
- apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  metadata: {name: old, namespace: $NS}
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 5, targetCPUUtilizationPercentage: 50}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: web, namespace: $NS}
  spec: {minAvailable: 50%, selector: {matchLabels: {app: web}}, unhealthyPodEvictionPolicy: AlwaysAllow}
- apiVersion: v1
  kind: Service
  metadata: {name: web, namespace: $NS}
  spec:
    selector: {app: web}
    sessionAffinity: ClientIP
    externalIPs: [192.0.2.9]
    ports: [{name: http, port: 80, targetPort: http, appProtocol: http}, {name: dns, port: 53, protocol: UDP, targetPort: 5353}]
- apiVersion: v1
  kind: Service
  metadata: {name: balanced, namespace: $NS}
  spec: {type: LoadBalancer, externalTrafficPolicy: Local, loadBalancerSourceRanges: [10.0.0.0/8], ports: [{port: 443}]}
  status: {loadBalancer: {ingress: [{ip: 192.0.2.7}]}}
- {apiVersion: v1, kind: Service, metadata: {name: headless, namespace: $NS}, spec: {clusterIP: None, selector: {app: db}}}
- {apiVersion: v1, kind: Service, metadata: {name: alias, namespace: $NS}, spec: {type: ExternalName, externalName: example.com}}
- apiVersion: v1
  kind: Endpoints
  metadata: {name: web, namespace: $NS}
  subsets: [{addresses: [{ip: 10.0.0.1}, {ip: 10.0.0.2}], ports: [{name: http, port: 80}, {name: tls, port: 443}]}]
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: web, namespace: $NS}
  addressType: IPv4
  endpoints: [{addresses: [10.0.0.1], conditions: {ready: true}}]
  ports: [{port: 80}]
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: web, namespace: $NS}
  spec:
    ingressClassName: nginx
    defaultBackend: {service: {name: web, port: {name: http}}}
    tls: [{hosts: ["*.example.com"], secretName: tls}]
    rules: [{host: a.example.com, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: $NS}, spec: {controller: example.com/ingress}}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: web, namespace: $NS}
  spec:
    podSelector: {matchLabels: {app: web}}
    ingress: [{from: [{namespaceSelector: {matchLabels: {team: shop}}}], ports: [{port: http}]}]
    egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}], ports: [{port: 53, endPort: 54, protocol: UDP}]}]
- {apiVersion: v1, kind: ConfigMap, metadata: {name: conf, namespace: $NS}, data: {a: one, b.conf: two}, binaryData: {c: AAE=}}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: frozen, namespace: $NS}, immutable: true, data: {a: one}}
- {apiVersion: v1, kind: Secret, metadata: {name: key, namespace: $NS}, stringData: {password: s3cret}, data: {user: YWRtaW4=}}
- {apiVersion: v1, kind: Secret, metadata: {name: tls, namespace: $NS}, type: kubernetes.io/tls, data: {tls.crt: YQ==, tls.key: Yg==}}
- apiVersion: v1
  kind: Secret
  metadata: {name: registry, namespace: $NS}
  type: kubernetes.io/dockerconfigjson
  stringData: {.dockerconfigjson: "{}"}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: web, namespace: $NS},  imagePullSecrets: [{name: registry}]}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: $NS}
  spec: {accessModes: [ReadWriteOnce], storageClassName: fast, volumeMode: Block, resources: {requests: {storage: 1Gi}}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: $NS}
  spec: {accessModes: [ReadWriteMany, ReadOnlyMany], capacity: {storage: 5Gi}, nfs: {server: nas, path: /export}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.com/disk, parameters: {type: ssd}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: $NS}, driverName: disk.example.com, parameters: {iops: "5"}}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: $NS}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: quota, namespace: $NS}, spec: {hard: {pods: "10", limits.cpu: "4"}}, status: {hard: {pods: "10"}}}
- {apiVersion: v1, kind: LimitRange, metadata: {name: limits, namespace: $NS}, spec: {limits: [{type: Container, max: {cpu: "2"}, min: {cpu: 100m}}]}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: "team:read", namespace: $NS}
  rules: [{apiGroups: [""], resources: [pods], verbs: [get, list]}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NS}, rules: [{nonResourceURLs: [/metrics], verbs: [get]}]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: readers, namespace: $NS}
  roleRef: {kind: Role, name: "team:read"}
  subjects: [{kind: User, name: ann}, {kind: ServiceAccount, name: web}]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: $NS}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
  subjects: [{kind: Group, name: ops}, {kind: ServiceAccount, name: web, namespace: shop}]
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: 1000, preemptionPolicy: Never}
- {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: lock, namespace: $NS}, spec: {holderIdentity: me, leaseDurationSeconds: 15}}
- {apiVersion: v1, kind: Namespace, metadata: {name: $NS-more, labels: {team: shop}}}
- apiVersion: v1
  kind: Node
  metadata: {name: $NS, labels: {node-role.kubernetes.io/worker: ""}}
  spec: {unschedulable: true, taints: [{key: spot, value: "yes", effect: NoSchedule}]}
- apiVersion: v1
  kind: Event
  metadata: {name: web.1, namespace: $NS}
  involvedObject: {kind: Pod, namespace: $NS, name: web}
  source: {component: kubelet, host: node}
  type: Warning
  reason: Failed
  message: it failed
  count: 2
- apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: web.2, namespace: $NS}
  eventTime: "2020-01-01T00:00:00.000000Z"
  regarding: {kind: Pod, namespace: $NS, name: web}
  reportingController: example.com/operator
  reportingInstance: one
  action: Start
  type: Normal
  reason: Started
  note: it started
