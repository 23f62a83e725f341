# Plimsoll as a native sidecar (Kubernetes 1.29 or newer): it is ready before the agent starts, and stops after it.
# Replace both images with your own. For checkpoints that outlive a pod, put a Redis URL into the secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      terminationGracePeriodSeconds: 150
      securityContext:
        fsGroup: 65532
      initContainers:
        - name: plimsoll
          image: plimsoll:0.2.0
          restartPolicy: Always
          env:
            # Only this pod can reach the proxy. The admin port stays open for probes and metrics.
            - {name: PLIMSOLL_LISTEN, value: "127.0.0.1:8787"}
            # This listens on IPv4 too.
            - {name: PLIMSOLL_ADMIN_LISTEN, value: "[::]:8788"}
            - name: PLIMSOLL_STORE_URL
              valueFrom:
                secretKeyRef: {name: plimsoll, key: redis-url, optional: true}
          ports:
            - {name: admin, containerPort: 8788}
          startupProbe:
            httpGet: {path: /readyz, port: 8788}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 8788}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            # The default [limits] allow about 2.7 GiB.
            limits: {memory: 3Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /data}
      containers:
        - name: agent
          image: your-agent:latest
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8787/openai/v1"}
            - {name: ANTHROPIC_BASE_URL, value: "http://127.0.0.1:8787/anthropic"}
      volumes:
        - name: checkpoints
          emptyDir: {}
