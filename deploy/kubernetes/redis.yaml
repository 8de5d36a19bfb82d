# One Redis with no disk is enough: gateways serve without it, and fill it again when it returns.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm-gateway-redis
spec:
  replicas: 1
  strategy:
    type: Recreate # two at once would split the gateways between them
  selector:
    matchLabels: {app.kubernetes.io/name: llm-gateway-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: llm-gateway-redis}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7-alpine
          command: [redis-server, --save, "", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: llm-gateway, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 384Mi} # responses.max_mb, a large response on its way, and a margin
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: llm-gateway-redis
spec:
  selector: {app.kubernetes.io/name: llm-gateway-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
