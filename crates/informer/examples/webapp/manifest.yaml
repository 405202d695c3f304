# The operator in the namespace default, with only the rights that it uses. It serves WebApps in all namespaces.
apiVersion: v1
kind: ServiceAccount
metadata: {name: webapp, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: webapp}
rules:
  - apiGroups: [example.com]
    resources: [webapps]
    verbs: [list, watch, patch] # patch sets and removes the finalizer
  - apiGroups: [example.com]
    resources: [webapps/status]
    verbs: [patch]
  - apiGroups: [example.com]
    resources: [webapps/finalizers]
    verbs: [update] # some clusters, such as OpenShift, ask this of whoever sets blockOwnerDeletion
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, patch] # an apply that creates needs both
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch] # with resourceNames, each Secret gets a watch of its own
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch] # patch counts an Event that repeats
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: webapp}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: webapp}
subjects: [{kind: ServiceAccount, name: webapp, namespace: default}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: webapp, namespace: default}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # RBAC cannot limit a create by name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [webapp]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: webapp, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: webapp}
subjects: [{kind: ServiceAccount, name: webapp, namespace: default}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: webapp-operator, namespace: default}
spec:
  replicas: 2
  selector:
    matchLabels: {app: webapp-operator}
  template:
    metadata:
      labels: {app: webapp-operator}
    spec:
      serviceAccountName: webapp
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: webapp-operator:latest # your own image, as from the repository's Dockerfile
          imagePullPolicy: IfNotPresent
          args: [--serve, ":8080"]
          ports: [{name: http, containerPort: 8080}]
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
