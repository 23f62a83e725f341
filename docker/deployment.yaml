# Plimsoll as a shared service: two replicas and their Redis. Replace the image with your own, and create the secret:
#
#   password=$(openssl rand -hex 16)
#   kubectl create secret generic plimsoll \
#     --from-literal=proxy-token="$(openssl rand -hex 16)" --from-literal=admin-token="$(openssl rand -hex 16)" \
#     --from-literal=redis-password="$password" --from-literal=redis-url="redis://:$password@plimsoll-redis:6379"
#
# Agents then use http://plimsoll:8787/openai/v1, and send the proxy token in x-plimsoll-token.
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll
data:
  plimsoll.toml: |
    [store]
    max_size = "1 GiB"

    # These need twice 256 MiB, plus 128, plus 400.
    [limits]
    max_body = "64 MiB"
    max_buffered = "256 MiB"
    max_memo = "128 MiB"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll
spec:
  replicas: 2
  selector:
    matchLabels: {app: plimsoll}
  template:
    metadata:
      labels: {app: plimsoll}
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for the services would begin with PLIMSOLL_ too.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 150
      securityContext:
        fsGroup: 65532
      containers:
        - name: plimsoll
          image: plimsoll:0.2.0
          env:
            # These listen on IPv4 too.
            - {name: PLIMSOLL_LISTEN, value: "[::]:8787"}
            - {name: PLIMSOLL_ADMIN_LISTEN, value: "[::]:8788"}
            - {name: PLIMSOLL_CONFIG, value: /config/plimsoll.toml}
            - {name: PLIMSOLL_PROXY_TOKEN_FILE, value: /secrets/proxy-token}
            - {name: PLIMSOLL_ADMIN_TOKEN_FILE, value: /secrets/admin-token}
            - {name: PLIMSOLL_STORE_URL_FILE, value: /secrets/redis-url}
          ports:
            - {name: agents, containerPort: 8787}
            - {name: admin, containerPort: 8788}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            # Requests keep coming until every node has dropped the pod. This needs Kubernetes 1.30.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1280Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # A file that is mounted with subPath would never be updated.
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - name: config
          configMap: {name: plimsoll}
        - name: secrets
          secret: {secretName: plimsoll}
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll
spec:
  selector: {app: plimsoll}
  ports:
    - {name: agents, port: 8787}
    - {name: admin, port: 8788}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: plimsoll-redis
spec:
  serviceName: plimsoll-redis
  selector:
    matchLabels: {app: plimsoll-redis}
  template:
    metadata:
      labels: {app: plimsoll-redis}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: redis
          image: redis:7
          args: [--requirepass, $(PASSWORD), --appendonly, "yes", --maxmemory, 1536mb]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: plimsoll, key: redis-password}
          readinessProbe:
            tcpSocket: {port: 6379}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 3Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: plimsoll-redis
spec:
  selector: {app: plimsoll-redis}
  ports:
    - {name: redis, port: 6379}
