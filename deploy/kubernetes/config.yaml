backends:
  grok:
    url: http://grok-engines:30000 # the headless Service in engines.yaml
    discover: dns
    # max_concurrency: 64          # for each pod, over all gateways

models:
  grok-2:
    served_as: [/models/grok-2]

auth:
  keys:
    default: ${API_KEY}
  admin_key: ${ADMIN_KEY}
  metrics_key: ${METRICS_KEY:-} # Prometheus sees each key's usage if it sends this as a Bearer token

redis:
  url: redis://:${REDIS_PASSWORD}@llm-gateway-redis:6379/0

timeouts:
  shutdown: 600 # raise terminationGracePeriodSeconds with it

limits:
  max_buffered_mb: 256 # raise the container's memory limit with it
