# Each is also served as v1beta1, with the same schema.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceexports.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: {kind: ServiceExport, listKind: ServiceExportList, plural: serviceexports, singular: serviceexport, shortNames: [svcex, svcexport]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Conflict, type: string, jsonPath: '.status.conditions[?(@.type=="Conflict")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Offers the endpoints of the Service of this name to other clusters.
        type: object
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            properties:
              exportedLabels:
                description: Labels for the ServiceImport.
                type: object
                additionalProperties: {type: string}
              exportedAnnotations:
                description: Annotations for the ServiceImport.
                type: object
                additionalProperties: {type: string}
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
  names: {kind: ServiceImport, listKind: ServiceImportList, plural: serviceimports, singular: serviceimport, shortNames: [svcim, svcimport]}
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
        description: Gives its cluster a Service, derived-NAME, with the exported endpoints of NAME.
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
                description: What a DNS server in the member answers with for NAME.NAMESPACE.svc.clusterset.local.
                type: array
                maxItems: 2
                items: {type: string}
              ipFamilies:
                type: array
                maxItems: 2
                items: {type: string}
              internalTrafficPolicy: {type: string}
              trafficDistribution: {type: string}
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
