# Two instances, which are restarted one at a time. This is for Traefik's file provider:
#
#   traefik --entrypoints.web.address=:80 --providers.file.filename=traefik.yml
#
# An instance is taken out at most 1 s after its drain begins, well inside LAMEDUCK_DRAIN_MIN (5 s).
# With Traefik's default interval of 30 s, a stop has to wait for a check, and needs a grace of 90 s.
#
# Keep to HTTP/1.1 towards the instances, and don't use `h2c://`. Over HTTP/2, one odd request closes a
# connection that other users share.

http:
  routers:
    hello:
      rule: PathPrefix(`/`)
      middlewares: [drop-forwarded]
      service: hello
  middlewares:
    drop-forwarded:
      headers:
        customRequestHeaders:
          Forwarded: ""
  services:
    hello:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8081
          - url: http://127.0.0.1:8082
        healthCheck:
          path: /readyz
          interval: 1s
          timeout: 900ms
