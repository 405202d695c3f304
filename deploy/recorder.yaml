# Records every change in the cluster, and keeps a week of it within 8 GiB. docs/command.md has the steps.
# The namespace is its own, so that the recording outlives what it records.
apiVersion: v1
kind: Namespace
metadata:
  name: deltas
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: recorder
  namespace: deltas
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: deltas-recorder
rules:
  # This includes Secrets, whose values must be known to be masked in the other kinds.
  # Do not add `get`: on every resource, that would open pods/exec and nodes/proxy too.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  # Its uid tells this cluster from others.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: deltas-recorder
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: deltas-recorder
subjects:
  - kind: ServiceAccount
    name: recorder
    namespace: deltas
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: recording
  namespace: deltas
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi # more than --keep
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recorder
  namespace: deltas
spec:
  replicas: 1
  strategy:
    type: Recreate # a recording has one writer
  selector:
    matchLabels: {app: deltas-recorder}
  template:
    metadata:
      labels: {app: deltas-recorder}
    spec:
      serviceAccountName: recorder
      terminationGracePeriodSeconds: 45 # at a stop, all that has arrived is recorded
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # the files keep mode 0600
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recorder
          image: kubectl-deltas:latest # your own image, as from the repository's Dockerfile
          imagePullPolicy: IfNotPresent
          command: [kubectl-deltas]
          args: [watch, "*", --all-namespaces, --record=cluster.rec.zst, --keep=7d, --keep=8Gi]
          workingDir: /data
          volumeMounts:
            - {name: recording, mountPath: /data}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi} # a replay through `kubectl exec` counts too
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: recording
          persistentVolumeClaim: {claimName: recording}
