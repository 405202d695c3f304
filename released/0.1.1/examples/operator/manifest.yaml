# The operator, with only the rights that it uses, in the namespace that this is applied to.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pool-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pool-operator
rules:
  - apiGroups: [example.com]
    resources: [pools]
    verbs: [list, watch, patch] # patch sets and removes the finalizer
  - apiGroups: [example.com]
    resources: [pools/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pool-directory]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch] # patch counts an event that repeats
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # RBAC cannot limit a create by name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [pool-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pool-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pool-operator
subjects:
  - kind: ServiceAccount
    name: pool-operator
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pool-directory
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pool-operator
spec:
  replicas: 2
  selector:
    matchLabels: {app: pool-operator}
  template:
    metadata:
      labels: {app: pool-operator}
    spec:
      serviceAccountName: pool-operator
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: pool-operator:latest # your own image, with this example as its entry point
          imagePullPolicy: IfNotPresent
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
