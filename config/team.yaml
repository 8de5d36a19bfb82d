# A team that uses coding agents. Set the variables that it names, then: llm-gateway check --config config/team.yaml
backends:
  spark: {url: "http://spark:30000", max_concurrency: 16}
  arc: {url: "http://arc:8000", engine: llm-scaler, max_concurrency: 4}

models:
  # One served model under two names, each with its maker's sampling.
  qwen-think:
    served_as: [Qwen/Qwen3.6-35B-A3B, /llm/models/Qwen3.6-35B-A3B]
    aliases: ["claude-*", "gpt-*"]    # whatever an agent asks for by default
    defaults: {temperature: 0.6, top_p: 0.95, top_k: 20}
    guard:
      max_repeated_calls: 20          # leave it out if your agents poll

  qwen-quick:
    served_as: [Qwen/Qwen3.6-35B-A3B, /llm/models/Qwen3.6-35B-A3B]
    aliases: ["claude-haiku-*"]       # Claude Code's subagents; the longer pattern wins
    defaults: {temperature: 0.7, top_p: 0.8, top_k: 20, chat_template_kwargs: {enable_thinking: false}}
    token_cap: 8192

auth:
  admin_key: ${ADMIN_KEY}             # opens /ui, which shows who used what
  keys:
    ann: {key: "${ANN_KEY}", max_concurrency: 8}
    bob: {key: "${BOB_KEY}", max_concurrency: 8}
    # An agent sends its whole history with each turn, and all of it counts.
    # A background key waits for everyone else, and leaves slots free for them.
    ci: {key: "${CI_KEY}", background: true, models: [qwen-quick], requests_per_minute: 60, tokens_per_minute: 2000000}

responses:
  keep_for: 3600                      # stored responses, which hold prompts, go after an hour in place of a day
