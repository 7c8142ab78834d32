# An AWS Network Load Balancer that sends straight to pods, through the AWS Load Balancer
# Controller. By default it resets a target's open connections as soon as the target fails its
# health check, which a draining pod does. The attributes leave those connections to the drain.
# Use it together with cloud-balancer.yaml.
#
#   kubectl label namespace NAMESPACE elbv2.k8s.aws/pod-readiness-gate-inject=enabled
#   kubectl patch service web --patch-file patches/aws-nlb-service.yaml
metadata:
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: external
    service.beta.kubernetes.io/aws-load-balancer-nlb-target-type: ip
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-protocol: http
    service.beta.kubernetes.io/aws-load-balancer-healthcheck-path: /readyz
    service.beta.kubernetes.io/aws-load-balancer-target-group-attributes: "\
      target_health_state.unhealthy.connection_termination.enabled=false,\
      target_health_state.unhealthy.draining_interval_seconds=150"
spec:
  type: LoadBalancer
