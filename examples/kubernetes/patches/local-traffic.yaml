# For a Service with externalTrafficPolicy: Local. When a node's last pod is deleted, the load
# balancer goes on sending to that node until its health check fails. kube-proxy passes that
# traffic to the terminating pod only while the pod's readiness probe passes, so this probe
# ignores the drain. A shut gate still fails it.
#
#   kubectl patch deployment web --patch-file patches/local-traffic.yaml
spec:
  template:
    spec:
      containers:
        - name: web
          readinessProbe:
            httpGet: {path: "/readyz?exclude=shutdown", port: http}
