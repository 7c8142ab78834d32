# docs/kubernetes.md explains the main values.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0 # an old pod leaves only once its successor is ready
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: web
          image: registry.example.com/web:1.0.0
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 20001}
          env:
            - {name: LAMEDUCK_ADMIN_ADDR, value: ":20001"}
            # Equal to terminationGracePeriodSeconds, which a process cannot read.
            - {name: LAMEDUCK_GRACE, value: 30s}
            # Longer than your load balancers take to learn that a pod has left.
            - {name: LAMEDUCK_DRAIN_MIN, value: 5s}
          startupProbe:
            httpGet: {path: /startupz, port: admin}
            periodSeconds: 1
            failureThreshold: 60 # seconds allowed for warming up
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            periodSeconds: 10
            failureThreshold: 3
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi} # LAMEDUCK_MAX_BUFFERED is then a quarter of this
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
