# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a gateway that is gone, and not another job
    interval: 1m
    input_series:
      - {series: 'up{job="llm-gateway", instance="g1"}', values: 1 0x10}
      - {series: 'up{job="llm-gateway", instance="g2"}', values: 1x11}
      - {series: 'up{job="other", instance="x"}', values: 0x11}
    alert_rule_test:
      - {alertname: LlmGatewayUnreachable, eval_time: 2m, exp_alerts: []}
      - alertname: LlmGatewayUnreachable
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: llm-gateway, instance: g1}
            exp_annotations:
              summary: Prometheus cannot reach the gateway at g1
              description: >-
                Check that the process is running and read its log. Until it is back, no other alert of this gateway
                can fire.

  - name: a model that one gateway cannot serve
    interval: 1m
    input_series:
      - {series: 'gateway_healthy_replicas{model="qwen", instance="g1"}', values: 1 0x10}
      - {series: 'gateway_healthy_replicas{model="qwen", instance="g2"}', values: 1x11}
      - {series: 'gateway_healthy_replicas{model="kimi", instance="g1"}', values: 2x11}
    alert_rule_test:
      - {alertname: LlmGatewayModelHasNoHealthyReplica, eval_time: 1m, exp_alerts: []}
      - alertname: LlmGatewayModelHasNoHealthyReplica
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, model: qwen}
            exp_annotations:
              summary: qwen has no healthy replica
              description: >-
                Run `llm-gateway status` to see why each replica is out. Restart those that are down or quarantined,
                or resume a drained one.

  - name: one alert for a quarantine that two gateways report
    interval: 1m
    input_series:
      - {series: 'gateway_replica_quarantined{backend="arc", model="qwen", instance="g1"}', values: 0 1x10}
      - {series: 'gateway_replica_quarantined{backend="arc", model="qwen", instance="g2"}', values: 0 1x10}
      - {series: 'gateway_replica_quarantined{backend="spark", model="qwen", instance="g1"}', values: 0 1 0x9}
    alert_rule_test:
      - {alertname: LlmGatewayReplicaQuarantined, eval_time: 2m, exp_alerts: []}
      - alertname: LlmGatewayReplicaQuarantined
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, backend: arc, model: qwen}
            exp_annotations:
              summary: qwen on arc is quarantined for bad output
              description: >-
                See what it wrote at /ui, then restart its engine. Two sound canaries readmit it.

  - name: down, and not draining
    interval: 1m
    input_series:
      - {series: 'gateway_backend_state{backend="arc", state="down"}', values: 0 1x10}
      - {series: 'gateway_backend_state{backend="spark", state="down"}', values: 0x11}
      - {series: 'gateway_backend_state{backend="spark", state="draining"}', values: 1x11}
    alert_rule_test:
      - {alertname: LlmGatewayBackendDown, eval_time: 5m, exp_alerts: []}
      - alertname: LlmGatewayBackendDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, backend: arc}
            exp_annotations:
              summary: arc is down
              description: >-
                Read the reason at /ui, and the engine's log. `llm-gateway check` tests its address and key.

  - name: many trips and a high share, but neither alone
    interval: 1m
    input_series:
      - {series: 'gateway_guard_trips_total{backend="arc", model="qwen", kind="flood"}', values: 0+2x15}
      - {series: 'gateway_attempts_total{backend="arc", model="qwen"}', values: 0+10x15}
      - {series: 'gateway_guard_trips_total{backend="busy", model="qwen", kind="loop"}', values: 0+2x15}
      - {series: 'gateway_attempts_total{backend="busy", model="qwen"}', values: 0+1000x15}
      - {series: 'gateway_guard_trips_total{backend="quiet", model="qwen", kind="loop"}', values: 0x8 1x6}
      - {series: 'gateway_attempts_total{backend="quiet", model="qwen"}', values: 0x8 1x6}
    alert_rule_test:
      - {alertname: LlmGatewayTripsRising, eval_time: 2m, exp_alerts: []}
      - alertname: LlmGatewayTripsRising
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, backend: arc, model: qwen}
            exp_annotations:
              summary: Over 5% of the answers of qwen on arc degenerate
              description: >-
                See the kind at /ui. For floods or salad, restart the engine. For loops or drift, look at the
                model's sampling settings.

  - name: a lost answer, and not a rescue or a client's mistake
    interval: 1m
    input_series:
      - {series: 'gateway_requests_total{model="qwen", outcome="degenerate"}', values: 0x4 1x10}
      - {series: 'gateway_requests_total{model="kimi", outcome="rescued"}', values: 0+1x15}
      - {series: 'gateway_requests_total{model="kimi", outcome="client_error"}', values: 0+1x15}
    alert_rule_test:
      - {alertname: LlmGatewayAnswersLost, eval_time: 4m, exp_alerts: []}
      - alertname: LlmGatewayAnswersLost
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: qwen}
            exp_annotations:
              summary: Clients of qwen lost answers that could not be rescued
              description: >-
                Find the requests in /admin/incidents to see which replicas failed them and how. Mend those, or add
                a replica or a fallback.

  - name: a queue that grows, and not one that shrinks or is short
    interval: 1m
    input_series:
      - {series: 'gateway_queue_depth{model="qwen"}', values: 0+3x15}
      - {series: 'gateway_queue_depth{model="kimi"}', values: 100-3x15}
      - {series: 'gateway_queue_depth{model="small"}', values: 0 1 1 2 2 3 3 4x8}
    alert_rule_test:
      - {alertname: LlmGatewayQueueGrowing, eval_time: 4m, exp_alerts: []}
      - alertname: LlmGatewayQueueGrowing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, model: qwen}
            exp_annotations:
              summary: The queue for qwen keeps growing
              description: >-
                Bring back replicas that are out of rotation, add one, or raise max_concurrency if the engines have
                room.

  - name: a refused config, and not one mended at once
    interval: 1m
    input_series:
      - {series: 'gateway_config_stale{instance="g1"}', values: 0 1x10}
      - {series: 'gateway_config_stale{instance="g2"}', values: 0 1 0x9}
    alert_rule_test:
      - {alertname: LlmGatewayReloadFailed, eval_time: 1m, exp_alerts: []}
      - alertname: LlmGatewayReloadFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: g1}
            exp_annotations:
              summary: The gateway at g1 refused its config file
              description: >-
                The old config is still in use, but a restart would fail. Run `llm-gateway check --offline --config
                FILE` and mend what it names.

  - name: Redis gone
    interval: 1m
    input_series:
      - {series: 'gateway_shared_state_up{instance="g1"}', values: 1 0x10}
      - {series: 'gateway_shared_state_up{instance="g2"}', values: 1x11}
    alert_rule_test:
      - {alertname: LlmGatewayRedisDown, eval_time: 2m, exp_alerts: []}
      - alertname: LlmGatewayRedisDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: g1}
            exp_annotations:
              summary: The gateway at g1 cannot reach Redis
              description: >-
                It still serves, but counts limits and quarantines on its own. Check Redis and redis.url.

  - name: a model that fails its clients and a silent backend, and not those that soon recover
    interval: 1m
    input_series:
      - {series: 'gateway_model_failing{model="qwen"}', values: 0 1x10}
      - {series: 'gateway_model_failing{model="kimi"}', values: 0x6 1 0x3}
      - {series: 'gateway_backend_silent{backend="arc"}', values: 0 1x10}
      - {series: 'gateway_backend_silent{backend="spark"}', values: 0x5 1x4}
    alert_rule_test:
      - alertname: LlmGatewayBackendSilent
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, backend: arc}
            exp_annotations:
              summary: arc has requests and gives no output
              description: Unless it is reading a very long prompt, it has hung. Restart its engine.
      - alertname: LlmGatewayModelFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, model: qwen}
            exp_annotations:
              summary: The clients of qwen are not getting whole answers
              description: >-
                `llm-gateway status` says why. Its engines may pass their probes and still need a restart.

  - name: quarantines that come again, and not a single one
    interval: 1m
    input_series:
      - {series: 'gateway_quarantines_total{backend="arc", model="qwen", grounds="strikes"}', values: 0 1 1 2 2 3x9}
      - {series: 'gateway_quarantines_total{backend="spark", model="qwen", grounds="habit"}', values: 0 1x13}
    alert_rule_test:
      - alertname: LlmGatewayReplicaFlapping
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, backend: arc, model: qwen, grounds: strikes}
            exp_annotations:
              summary: qwen on arc keeps being quarantined (strikes)
              description: Its canaries readmit it, and it fails again. Drain it, and restart its engine.

  - name: doubtful answers as a share of the attempts
    interval: 1m
    input_series:
      - {series: 'gateway_attempts_total{backend="arc", model="qwen", outcome="doubtful"}', values: 0+2x15}
      - {series: 'gateway_attempts_total{backend="arc", model="qwen", outcome="ok"}', values: 0+10x15}
      - {series: 'gateway_attempts_total{backend="spark", model="qwen", outcome="doubtful"}', values: 0+2x15}
      - {series: 'gateway_attempts_total{backend="spark", model="qwen", outcome="ok"}', values: 0+100x15}
    alert_rule_test:
      - alertname: LlmGatewayDoubtfulAnswers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, backend: arc, model: qwen}
            exp_annotations:
              summary: Over 5% of the answers of qwen on arc are empty or damaged
              description: >-
                See the incidents at /ui. If every replica is affected, check the engines' tool and reasoning parsers.
