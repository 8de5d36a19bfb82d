# Two servers of one model. Each model that they list in /v1/models is served under its own name.
#   llm-gateway serve --config config/minimal.yaml
backends:
  first: {url: "http://127.0.0.1:8000"}
  second: {url: "http://127.0.0.1:8001"}
