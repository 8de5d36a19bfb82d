backends:
  # An engine on this machine. It must listen on an address that containers reach, and 127.0.0.1 is not one.
  local: {url: "http://host.docker.internal:8000"}

auth:
  keys:
    default: ${API_KEY}
  admin_key: ${ADMIN_KEY}
  metrics_key: ${METRICS_KEY}
