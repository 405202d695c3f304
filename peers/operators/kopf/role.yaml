apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: site-operator
rules:
  - {apiGroups: [example.com], resources: [sites], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [sites/status], verbs: [patch]}
  - {apiGroups: [example.com], resources: [sites/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
  # For kopf itself.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
