# Three kinds of engine, two models. Try it with: llm-gateway check --config config/mixed-fleet.yaml
backends:
  # SGLang across a pair of DGX Sparks. The pair is one server, so only its head node is named.
  sparks:
    url: http://spark-1:30000
    max_concurrency: 8

  # vLLM serving Kimi-K2.6. With no cap, requests wait in the engine instead of the gateway's queue.
  rack:
    url: http://rack:8000
    api_key: ${RACK_KEY:-}

  # llm-scaler on Arc cards. It answers as vLLM does, so it has to be named.
  arc:
    url: http://arc:8000
    engine: llm-scaler
    max_concurrency: 4

models:
  # One public name for the two names that the same model has on the Sparks and on the Arc box.
  qwen:
    served_as: [Qwen/Qwen3.6-35B-A3B, /llm/models/Qwen3.6-35B-A3B]
    fallbacks: [kimi]
    default_max_tokens: 16384
    retry:
      # At temperature 0 a second attempt would write the same loop.
      sampling_after_loop: {temperature: 0.7, presence_penalty: 1.0}

  kimi:
    served_as: [Kimi-K2.6]
    # A long prompt takes this model many minutes to read.
    timeouts: {first_token: 1800}
