apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "waxvm.metadata" . | nindent 2 }}
---
# Each daemon keeps a Lease of its own, and lists the Leases to find the other daemons. It asks Kubernetes for nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "waxvm.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, list, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "waxvm.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "waxvm.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "waxvm.name" . }}
    namespace: {{ .Release.Namespace | quote }}
