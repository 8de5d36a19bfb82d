# For ingress-nginx. docs/deploying.md lists what any other proxy needs.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: llm-gateway
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m
    nginx.ingress.kubernetes.io/proxy-next-upstream: error timeout http_503 non_idempotent
spec:
  ingressClassName: nginx
  tls:
    - hosts: [llm.example.com]
      secretName: llm-gateway-tls
  rules:
    - host: llm.example.com
      http:
        paths:
          # /metrics needs no key, so it stays inside the cluster, with /ui and /admin.
          - path: /v1
            pathType: Prefix
            backend:
              service: {name: llm-gateway, port: {name: http}}
          - path: /tokenize
            pathType: Exact
            backend:
              service: {name: llm-gateway, port: {name: http}}
          - path: /detokenize
            pathType: Exact
            backend:
              service: {name: llm-gateway, port: {name: http}}
