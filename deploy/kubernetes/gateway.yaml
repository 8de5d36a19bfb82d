apiVersion: apps/v1
kind: StatefulSet # so that each gateway keeps its state file
metadata:
  name: llm-gateway
spec:
  replicas: 2
  serviceName: llm-gateway
  podManagementPolicy: Parallel # an update still replaces one pod at a time
  selector:
    matchLabels: {app.kubernetes.io/name: llm-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: llm-gateway}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      # The pause before SIGTERM, then timeouts.shutdown, and a margin.
      terminationGracePeriodSeconds: 630
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: llm-gateway}
      containers:
        - name: gateway
          image: llm-gateway
          args: [serve, --config, /etc/llm-gateway/config.yaml, --host, 0.0.0.0, --log-format, json]
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - secretRef: {name: llm-gateway}
          volumeMounts:
            # The whole folder: a subPath mount is never updated.
            - {name: config, mountPath: /etc/llm-gateway, readOnly: true}
            - {name: state, mountPath: /var/lib/llm-gateway}
          # No probe depends on an engine or on Redis.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              # Proxies go on sending requests for a few seconds after a pod is marked to stop.
              exec: {command: [sleep, "10"]}
          resources:
            # A gateway uses one core. A CPU limit would only make streams stutter.
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: config
          configMap: {name: llm-gateway}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: llm-gateway
spec:
  selector: {app.kubernetes.io/name: llm-gateway}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: llm-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: llm-gateway}
