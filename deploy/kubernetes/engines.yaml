# An example. A headless Service resolves to the address of every ready pod, and each becomes a backend.
apiVersion: v1
kind: Service
metadata:
  name: grok-engines
spec:
  clusterIP: None
  # Your engine pods' labels. Where a replica spans several pods, select only the one that serves the API.
  selector: {app.kubernetes.io/name: grok-engine}
  ports:
    # Nothing maps ports for a headless Service: the URL in config.yaml must name the pods' own.
    - {name: http, port: 30000}
