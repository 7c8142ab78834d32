# For an IPv6-only or dual-stack cluster. A listener on 0.0.0.0 takes only IPv4, so probes that
# come to the pod's IPv6 address would be refused. These listeners take both.
#
#   kubectl patch deployment web --patch-file patches/ipv6.yaml
spec:
  template:
    spec:
      containers:
        - name: web
          env:
            - {name: LAMEDUCK_ADDR, value: "[::]:8080"}
            - {name: LAMEDUCK_ADMIN_ADDR, value: "[::]:20001"}
