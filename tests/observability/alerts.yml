# Input for `promtool test rules`. Each rule must fire for the job `sick`, and none for `well`.
rule_files: [../../docs/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'lameduck_requests_total{job="sick",route="/",status="200"}', values: 0+90x20}
      - {series: 'lameduck_requests_total{job="sick",route="/",status="500"}', values: 0+10x20}
      - {series: 'lameduck_requests_total{job="well",route="/",status="200"}', values: 0+79x20}
      - {series: 'lameduck_requests_total{job="well",route="/",status="404"}', values: 0+20x20}
      - {series: 'lameduck_requests_total{job="well",route="/",status="500"}', values: 0+1x20}
      - {series: 'lameduck_client_left_total{job="sick",route="/"}', values: 0+10x20}
      - {series: 'lameduck_client_left_total{job="well",route="/"}', values: 0+1x20}
      - {series: 'lameduck_shed_requests_total{job="sick",limit="queued"}', values: 0+1x20}
      # One short burst.
      - {series: 'lameduck_shed_requests_total{job="well",limit="queued"}', values: 0x15 50x4}
      - {series: 'lameduck_queue_wait_seconds_bucket{job="sick",le="1"}', values: 0+90x20}
      - {series: 'lameduck_queue_wait_seconds_bucket{job="sick",le="5"}', values: 0+100x20}
      - {series: 'lameduck_queue_wait_seconds_bucket{job="sick",le="+Inf"}', values: 0+100x20}
      - {series: 'lameduck_queue_wait_seconds_bucket{job="well",le="1"}', values: 0+100x20}
      - {series: 'lameduck_queue_wait_seconds_bucket{job="well",le="5"}', values: 0+100x20}
      - {series: 'lameduck_queue_wait_seconds_bucket{job="well",le="+Inf"}', values: 0+100x20}
      - {series: 'lameduck_oldest_request_seconds{job="sick"}', values: 0+60x20}
      # One slow request.
      - {series: 'lameduck_oldest_request_seconds{job="well"}', values: 0x18 30 90}
      - {series: 'lameduck_connections{job="sick"}', values: 95x20}
      - {series: 'lameduck_connections{job="well"}', values: 50x20}
      - {series: 'lameduck_max_connections{job="sick"}', values: 100x20}
      - {series: 'lameduck_max_connections{job="well"}', values: 100x20}
      # Instances that have drained and gone.
      - {series: 'lameduck_drain_last_request_seconds{job="sick"}', values: 0 0 20 stale}
      - {series: 'lameduck_drain_last_request_seconds{job="well"}', values: 0 0 3 stale}
      - {series: 'lameduck_state{job="sick",state="starting"}', values: 1x20}
      - {series: 'lameduck_state{job="well",state="starting"}', values: 1 1 0x18}
      - {series: 'lameduck_state{job="well",state="ready"}', values: 0 0 1x18}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LameduckClientsLeave",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckConnectionsNearLimit",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckLoadBalancerLate",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckQueueWait",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckRequestOutlastsDrain",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckServerErrors",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckShedding",job="sick"}', value: 1}
          - {labels: '{alertname="LameduckStuckStarting",job="sick"}', value: 1}
    alert_rule_test:
      - alertname: LameduckServerErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: sick, route: /, severity: critical}
            exp_annotations: {summary: Over 5% of the responses of / are server errors.}
