# The CRDs that every hub comes with. They are real objects, so that a policy can send them to members.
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
