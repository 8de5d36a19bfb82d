# Every key, at its default. Only `backends` is required. Times are in seconds.
# ${NAME} and ${NAME:-default} in a value come from the environment.

backends:
  example:                      # its name in metrics, logs and the x-gateway-backend header
    url: http://127.0.0.1:8000  # required; with or without /v1; may hold user:password@
    engine: auto                # auto | vllm | sglang | llm-scaler | llama.cpp | ollama | llama-swap | generic
    api_key: null               # sent to it as a Bearer token
    max_concurrency: null       # requests at once; the rest wait in the queue. null: what the engine reports, or no cap
    weight: 1                   # its share of the load among replicas that are equally fast
    discover: static            # dns: one backend for each address of the host name, named NAME@ADDRESS
    admin_key: null             # SGLang's, where stopping a request or flushing its cache needs it
    restart: null               # a command, such as [docker, restart, vllm], run when its canaries keep failing
    wake: false                 # true: a request with nowhere else to go wakes the engine
    sleep_after: null           # idle seconds after which a vLLM is put to sleep; implies wake

models:                         # every name that a backend lists is routable without an entry here
  example:                      # a public name
    served_as: []               # the names that backends list it under, besides this one
    aliases: []                 # more names for clients; * matches anything. An exact name wins, then the longest pattern
    fallbacks: []               # other models, tried while the client has been shown nothing
    defaults: {}                # request fields, as chat names them, used where the client sent none
    token_cap: null             # a larger or missing token limit is lowered to this
    reasoning_field: both       # the chat key for reasoning: both | reasoning | reasoning_content | as_sent
    upstream_streaming: auto    # stream an unstreamed request, to cut a loop early: auto | always | never
    guard: {}                   # these three override the headings below, key by key
    retry: {}
    timeouts: {}

guard:
  mode: enforce                 # enforce | observe (count trips, change nothing) | disabled
  on_failure: error             # truncate: end a hopeless answer with its sound part and finish_reason "length"
  hold: suspect                 # all: answer text waits until the turn ends, so that any fault can be rescued
  trail_chars: 128              # text runs so far behind the engine, so that a fault is dropped unseen; 0 for none
  max_held_chars: 40000         # the most suspect text that waits, and so the limit of a patient attempt
  max_repeated_calls: null      # an answer that would repeat a call and its result more often than this is a loop
  hold_tool_calls: true         # a turn's tool calls wait until it ends
  client_override: false        # true: a request's x-gateway-guard header may set the mode

retry:
  max_attempts: 3               # the first included
  close_thoughts: true          # end a thought that loops or nears the token limit; false for evaluations
  sampling_after_loop: {}       # for the last attempt at a loop or drift. {}: a mild repetition penalty, for prose only

timeouts:
  connect: 5                    # to open a connection, and for each probe
  first_token: 600              # until an attempt's first output
  stall: 60                     # between outputs; also for a client that stops reading or sending
  heartbeat: 15                 # between keep-alives on a quiet stream
  shutdown: 300                 # for running requests to end after SIGTERM

health:
  interval: 5                   # between probes, and between DNS look-ups
  canary_interval: 60           # between each replica's canaries. 0: only on suspicion
  copy_test: true               # canaries ask for words to be copied, which finds damage that reads as sentences
  cooldown: 30                  # of a quarantine, times the number in the last hour; 300 at most
  max_restarts: 3               # for each backend, in an hour; then a person is told. 0: only by hand
  last_replica: guarded         # when all of a model's replicas are quarantined: guarded (serve) | refuse (503)

queue:
  size: 1000                    # waiting requests, for each model; then 429
  timeout: 600                  # the longest wait, for a slot or for a replica to come back; then 503

limits:
  max_body_mb: 64               # one request; then 413
  max_buffered_mb: 1024         # all requests together; then 503

responses:
  keep_for: 86400               # how long Responses API conversations are stored, prompts included; 0 stores none
  max_mb_per_key: 64            # past this, a key's oldest stored responses go early
  max_mb: 128                   # for all keys, in memory and in Redis; the key with most makes room

state:
  path: null                    # a SQLite file, or ":memory:". null: llm-gateway/PORT.db in XDG_STATE_HOME
  keep_days: 30                 # for requests, usage and incidents

incidents:
  excerpts: true                # keep the repeated unit, or a short piece of the bad output
  capture_dir: null             # save each trip's request and output here. These files hold prompts

webhook:
  url: null                     # told of quarantines, outages, restarts and failing models; see docs/observing.md

media:
  allowed_hosts: []             # where engines may fetch a client's media, as host or host:port; * matches anything

auth:
  keys: {}                      # with none, only this machine is served. Each is `name: secret`, or in full:
  # ann:
  #   key: secret               # 12 characters or more
  #   sha256: null              # in place of key, as `llm-gateway key ann` prints it
  #   trusted: false            # true: may send any field and any media URL to an engine
  #   background: false         # true: waits for all others, and leaves a quarter of each capped backend free
  #   models: null              # those that it may use, by name and not by alias. null: all
  #   max_concurrency: null     # requests at once; then 429
  #   requests_per_minute: null # a minute's worth may come at once; then 429
  #   tokens_per_minute: null   # prompts and answers together, counted as each request ends; then 429
  admin_key: null               # opens /admin; without it, admin is open only on loopback with no keys at all
  metrics_key: null             # where keys are set, /metrics names them only to this or admin_key
  open: false                   # true: with no keys, serve anyone on any address. Nobody is trusted, and admin is closed

cors:
  origins: []                   # such as [https://chat.example.com]

redis:
  url: null                     # share state with other gateways, such as redis://redis:6379/0
