apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Site, listKind: SiteList, plural: sites, singular: site}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [page]
              properties:
                page: {type: string}
                replicas: {type: integer, format: int32, minimum: 0, default: 1}
            status:
              type: object
              properties:
                configMap: {type: string}
                observedGeneration: {type: integer, format: int64}
