apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: site-operator
rules:
  - {apiGroups: [example.com], resources: [sites], verbs: [get, list, watch]}
  - {apiGroups: [example.com], resources: [sites/status, sites/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update]}
  # For --leader-elect.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
