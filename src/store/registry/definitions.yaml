# The CRDs that every hub comes with. They are real objects, so that a policy can send them to members.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceexports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ServiceExport, listKind: ServiceExportList, plural: serviceexports, singular: serviceexport, shortNames: [svcex]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Offers the endpoints of the Service of this name to other clusters, from each cluster that it is sent to.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          status:
            type: object
            properties:
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [lastTransitionTime, message, reason, status, type]
                  properties:
                    lastTransitionTime: {type: string, format: date-time}
                    message: {type: string, maxLength: 32768}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    status: {type: string, enum: ["True", "False", "Unknown"]}
                    type: {type: string, maxLength: 316}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceimports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ServiceImport, listKind: ServiceImportList, plural: serviceimports, singular: serviceimport, shortNames: [svcim]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Type, type: string, jsonPath: .spec.type}
    - {name: IP, type: string, jsonPath: .spec.ips}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Gives each cluster that it is sent to a Service, derived-NAME, with the exported endpoints of NAME.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [ports, type]
            properties:
              type:
                description: Whether the derived Service has a cluster IP.
                type: string
                enum: [ClusterSetIP, Headless]
              ports:
                description: The derived Service's ports. Each leads to the exported port of the same name.
                type: array
                x-kubernetes-list-type: atomic
                items:
                  type: object
                  required: [port]
                  properties:
                    name: {type: string}
                    port: {type: integer, format: int32, minimum: 1, maximum: 65535}
                    protocol: {type: string, enum: [TCP, UDP, SCTP]}
                    appProtocol: {type: string}
              ips:
                description: An address for the whole fleet, for a DNS server in the member to answer with.
                type: array
                maxItems: 1
                items: {type: string}
              sessionAffinity: {type: string, enum: [None, ClientIP]}
              sessionAffinityConfig:
                type: object
                properties:
                  clientIP:
                    type: object
                    properties:
                      timeoutSeconds: {type: integer, format: int32}
          status:
            type: object
            properties:
              clusters:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [cluster]
                items:
                  type: object
                  required: [cluster]
                  properties:
                    cluster: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterprofiles.multicluster.x-k8s.io
  # This one is the hub's alone, so a policy that selects every CRD leaves a member's own as it is.
  labels: {karmada.io/system: "true"}
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ClusterProfile, listKind: ClusterProfileList, plural: clusterprofiles, singular: clusterprofile}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Manager, type: string, jsonPath: .spec.clusterManager.name}
    - {name: Version, type: string, jsonPath: .status.version.kubernetes}
    - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="ControlPlaneHealthy")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Lists one cluster for tools that work with any fleet manager. The hub keeps one for each Cluster.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [clusterManager]
            properties:
              displayName: {type: string}
              clusterManager:
                type: object
                required: [name]
                properties:
                  name: {type: string}
                x-kubernetes-validations:
                - {rule: self == oldSelf, message: a profile cannot change its manager}
          status:
            type: object
            properties:
              version:
                type: object
                properties:
                  kubernetes: {type: string}
              conditions:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [lastTransitionTime, message, reason, status, type]
                  properties:
                    lastTransitionTime: {type: string, format: date-time}
                    message: {type: string, maxLength: 32768}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    status: {type: string, enum: ["True", "False", "Unknown"]}
                    type: {type: string, maxLength: 316}
              properties:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name, value]
                  properties:
                    lastObservedTime: {type: string, format: date-time}
                    name: {type: string, minLength: 1, maxLength: 253}
                    value: {type: string, minLength: 1, maxLength: 1024}
              accessProviders:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    cluster:
                      type: object
                      required: [server]
                      properties:
                        certificate-authority: {type: string}
                        certificate-authority-data: {type: string, format: byte}
                        disable-compression: {type: boolean}
                        insecure-skip-tls-verify: {type: boolean}
                        proxy-url: {type: string}
                        server: {type: string}
                        tls-server-name: {type: string}
                        extensions:
                          type: array
                          items:
                            type: object
                            required: [extension, name]
                            properties:
                              extension: {type: object, x-kubernetes-preserve-unknown-fields: true}
                              name: {type: string}
              credentialProviders:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    cluster:
                      type: object
                      required: [server]
                      properties:
                        certificate-authority: {type: string}
                        certificate-authority-data: {type: string, format: byte}
                        disable-compression: {type: boolean}
                        insecure-skip-tls-verify: {type: boolean}
                        proxy-url: {type: string}
                        server: {type: string}
                        tls-server-name: {type: string}
                        extensions:
                          type: array
                          items:
                            type: object
                            required: [extension, name]
                            properties:
                              extension: {type: object, x-kubernetes-preserve-unknown-fields: true}
                              name: {type: string}
