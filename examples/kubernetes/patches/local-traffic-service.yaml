# Keeps the client's address: a node passes outside traffic only to its own pods.
# Use it together with local-traffic.yaml.
#
#   kubectl patch service web --patch-file patches/local-traffic-service.yaml
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
