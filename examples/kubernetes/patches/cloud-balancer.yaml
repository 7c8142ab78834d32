# For a cloud load balancer that sends straight to pods, and can take a minute to stop.
#
#   kubectl patch deployment web --patch-file patches/cloud-balancer.yaml
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 150
      containers:
        - name: web
          env:
            - {name: LAMEDUCK_GRACE, value: 150s}
            # Longer than the load balancer takes to drop a target.
            - {name: LAMEDUCK_DRAIN_MIN, value: 60s}
