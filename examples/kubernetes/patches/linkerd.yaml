# Linkerd's proxy refuses new requests from the moment that it gets SIGTERM. As a native sidecar
# (Kubernetes 1.29) it gets that only after the server has exited. On an older cluster, set
# config.alpha.linkerd.io/proxy-wait-before-exit-seconds to the grace period instead.
#
#   kubectl patch deployment web --patch-file patches/linkerd.yaml
spec:
  template:
    metadata:
      annotations:
        linkerd.io/inject: enabled
        # Linkerd has renamed this annotation, and older versions know only the second name.
        config.beta.linkerd.io/proxy-enable-native-sidecar: "true"
        config.alpha.linkerd.io/proxy-enable-native-sidecar: "true"
        # The admin listener must see its callers' real addresses.
        config.linkerd.io/skip-inbound-ports: "20001"
