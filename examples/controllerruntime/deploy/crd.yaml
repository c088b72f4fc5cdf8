apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodescans.scanjob.example.com
spec:
  group: scanjob.example.com
  scope: Namespaced
  names: {kind: NodeScan, singular: nodescan, plural: nodescans}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [image]
            properties:
              image: {type: string, minLength: 1}
              command: &strings {type: array, items: {type: string}}
              # placement.Config, with required node affinity as its only affinity.
              # Every field is typed: under x-kubernetes-preserve-unknown-fields,
              # one NodeScan that does not decode would stop the watch of all.
              placement:
                type: object
                properties:
                  os: {type: string}
                  architectures: *strings
                  nodeSelector: {type: object, additionalProperties: {type: string}}
                  affinity:
                    type: object
                    properties:
                      nodeAffinity:
                        type: object
                        properties:
                          requiredDuringSchedulingIgnoredDuringExecution:
                            type: object
                            properties:
                              nodeSelectorTerms:
                                type: array
                                items:
                                  type: object
                                  properties:
                                    matchExpressions: &requirements
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          key: {type: string}
                                          operator: {type: string}
                                          values: *strings
                                    matchFields: *requirements
                  taints:
                    type: object
                    properties:
                      always:
                        type: array
                        items:
                          type: object
                          properties:
                            key: {type: string}
                            operator: {type: string}
                            value: {type: string}
                            effect: {type: string}
                            tolerationSeconds: {type: integer, format: int64}
                      derive: {type: string, enum: [Auto, All, None]}
                      deny: *strings
                      transient: *strings
                      leaving: *strings
                      virtual: *strings
                  autoscaled: {type: boolean}
                  pullFallback: {type: boolean}
                  keepTag: {type: boolean}
                  mount: {type: boolean}
                  mirrors: {type: object, additionalProperties: {type: string}}
                  excludeImages: *strings
          status:
            type: object
            properties:
              nodes:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    revision: {type: string}
                    state: {type: string, enum: [Waiting, Skipped, Scanning, Scanned, Failed]}
                    reason: {type: string}
                    message: {type: string}
                    result: {type: string}
