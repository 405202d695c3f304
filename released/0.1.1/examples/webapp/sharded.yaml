# The operator as four shards, each with a standby. Apply it after manifest.yaml, and then delete that one's Deployment.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: webapp-shards, namespace: default}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update] # the names, such as webapp-1-of-4, change with the number of shards
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: webapp-shards, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: webapp-shards}
subjects: [{kind: ServiceAccount, name: webapp, namespace: default}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: webapp-operator, namespace: default}
spec:
  replicas: 8 # never fewer than --shards
  serviceName: webapp-operator
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: webapp-operator-sharded}
  template:
    metadata:
      labels: {app: webapp-operator-sharded}
    spec:
      serviceAccountName: webapp
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: webapp-operator:latest # your own image, with the program as its entry point
          imagePullPolicy: IfNotPresent
          args: [--serve, ":8080", --shards, "4"]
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
