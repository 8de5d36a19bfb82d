# Alerts for llm-gateway. The first expects a scrape job named llm-gateway.
# After a change, run: promtool test rules alerts.test.yaml
groups:
  - name: llm-gateway
    rules:
      - alert: LlmGatewayUnreachable
        expr: up{job="llm-gateway"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot reach the gateway at {{ $labels.instance }}"
          description: >-
            Check that the process is running and read its log. Until it is back, no other alert of this gateway can
            fire.

      - alert: LlmGatewayModelHasNoHealthyReplica
        expr: min by (model) (gateway_healthy_replicas) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} has no healthy replica"
          description: >-
            Run `llm-gateway status` to see why each replica is out. Restart those that are down or quarantined, or
            resume a drained one.

      - alert: LlmGatewayModelFailing
        expr: max by (model) (gateway_model_failing) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The clients of {{ $labels.model }} are not getting whole answers"
          description: >-
            `llm-gateway status` says why. Its engines may pass their probes and still need a restart.

      - alert: LlmGatewayBackendSilent
        expr: max by (backend) (gateway_backend_silent) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} has requests and gives no output"
          description: Unless it is reading a very long prompt, it has hung. Restart its engine.

      - alert: LlmGatewayReplicaQuarantined
        expr: max by (backend, model) (gateway_replica_quarantined) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.backend }} is quarantined for bad output"
          description: >-
            See what it wrote at /ui, then restart its engine. Two sound canaries readmit it.

      - alert: LlmGatewayReplicaFlapping
        expr: sum by (backend, model, grounds) (increase(gateway_quarantines_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.backend }} keeps being quarantined ({{ $labels.grounds }})"
          description: >-
            Its canaries readmit it, and it fails again. Drain it, and restart its engine.

      - alert: LlmGatewayDoubtfulAnswers
        expr: |
          sum by (backend, model) (increase(gateway_attempts_total{outcome=~"doubtful|broken_call|broken_json|null_vector"}[10m])) >= 5
          and
          sum by (backend, model) (rate(gateway_attempts_total{outcome=~"doubtful|broken_call|broken_json|null_vector"}[10m]))
            > 0.05 * sum by (backend, model) (rate(gateway_attempts_total[10m]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the answers of {{ $labels.model }} on {{ $labels.backend }} are empty or damaged"
          description: >-
            See the incidents at /ui. If every replica is affected, check the engines' tool and reasoning parsers.

      - alert: LlmGatewayBackendDown
        expr: max by (backend) (gateway_backend_state{state="down"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} is down"
          description: >-
            Read the reason at /ui, and the engine's log. `llm-gateway check` tests its address and key.

      - alert: LlmGatewayTripsRising
        expr: |
          sum by (backend, model) (increase(gateway_guard_trips_total[10m])) >= 5
          and
          sum by (backend, model) (rate(gateway_guard_trips_total[10m]))
            > 0.05 * sum by (backend, model) (rate(gateway_attempts_total[10m]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the answers of {{ $labels.model }} on {{ $labels.backend }} degenerate"
          description: >-
            See the kind at /ui. For floods or salad, restart the engine. For loops or drift, look at the model's
            sampling settings.

      - alert: LlmGatewayAnswersLost
        expr: sum by (model) (increase(gateway_requests_total{outcome=~"degenerate|failed|truncated"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.model }} lost answers that could not be rescued"
          description: >-
            Find the requests in /admin/incidents to see which replicas failed them and how. Mend those, or add a
            replica or a fallback.

      - alert: LlmGatewayQueueGrowing
        expr: |
          sum by (model) (gateway_queue_depth) >= 5
          and
          sum by (model) (deriv(gateway_queue_depth[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue for {{ $labels.model }} keeps growing"
          description: >-
            Bring back replicas that are out of rotation, add one, or raise max_concurrency if the engines have
            room.

      - alert: LlmGatewayReloadFailed
        expr: gateway_config_stale == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The gateway at {{ $labels.instance }} refused its config file"
          description: >-
            The old config is still in use, but a restart would fail. Run `llm-gateway check --offline --config
            FILE` and mend what it names.

      - alert: LlmGatewayRedisDown
        expr: gateway_shared_state_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The gateway at {{ $labels.instance }} cannot reach Redis"
          description: >-
            It still serves, but counts limits and quarantines on its own. Check Redis and redis.url.
