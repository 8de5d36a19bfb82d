# Lets the gateways delete the named engine pods, which their StatefulSet then makes anew, and nothing else:
#   restart: [kubectl, delete, pod, grok-engine-0]
# List this file in kustomization.yaml, and add kubectl to the image. In gateway.yaml, set
# serviceAccountName: llm-gateway and automountServiceAccountToken: true.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: llm-gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restart-engine
rules:
  - apiGroups: [""]
    resources: [pods]
    resourceNames: [grok-engine-0]
    verbs: [delete, get, list, watch] # kubectl reads the pod until it has gone
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restart-engine
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restart-engine}
subjects:
  - {kind: ServiceAccount, name: llm-gateway}
