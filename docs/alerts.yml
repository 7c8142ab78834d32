# Prometheus alert rules for services built on lameduck. Add this file to `rule_files`, and adjust
# the thresholds to your service.
groups:
  - name: lameduck
    rules:
      - alert: LameduckServerErrors
        expr: >
          sum by (job, route) (rate(lameduck_requests_total{status=~"5.."}[5m]))
            / sum by (job, route) (rate(lameduck_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of the responses of {{ $labels.route }} are server errors.

      - alert: LameduckShedding
        expr: sum by (job, instance, limit) (rate(lameduck_shed_requests_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Requests get 503 at the limit "{{ $labels.limit }}". Add instances or raise it.

      - alert: LameduckQueueWait
        expr: >
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(lameduck_queue_wait_seconds_bucket[5m]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests wait over 1 s for a worker. Add instances or raise LAMEDUCK_WORKERS.

      # With a grace of 30 s, a drain abandons a request after 24 s.
      - alert: LameduckRequestOutlastsDrain
        expr: lameduck_oldest_request_seconds > 24
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A deploy would abandon a request. GET /requests on the admin listener shows it.

      - alert: LameduckClientsLeave
        expr: >
          sum by (job, route) (rate(lameduck_client_left_total[5m]))
            / sum by (job, route) (rate(lameduck_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the clients of {{ $labels.route }} leave before their response.

      - alert: LameduckConnectionsNearLimit
        expr: lameduck_connections / lameduck_max_connections > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of LAMEDUCK_MAX_CONNECTIONS are in use.

      # With a grace of 30 s, a drain stops accepting at 22.5 s at the latest. The instance is
      # gone soon after, so this looks back.
      - alert: LameduckLoadBalancerLate
        expr: max by (job) (max_over_time(lameduck_drain_last_request_seconds[30m])) > 15
        labels: {severity: warning}
        annotations:
          summary: Requests came over 15 s into a drain. Check health more often or raise the grace.

      - alert: LameduckStuckStarting
        expr: lameduck_state{state="starting"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The instance has been warming up for 10 minutes.
