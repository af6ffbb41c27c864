apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-ad
spec:
  # It sets no replicas, since scaling.yaml does.
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ad}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-ad}
    spec:
      terminationGracePeriodSeconds: 60 # for the last snapshot
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: stream-ad
          args: [run, /etc/stream-ad/topology.yaml, --kafka-config, /etc/stream-ad/kafka.properties, --host, 0.0.0.0]
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe: # loading an encoder can take minutes
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe: # paces a rolling update: the next worker waits until this one has its state
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: # docs/guides/production.md says how memory grows with partitions
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/stream-ad, readOnly: true}
            - {name: kafka, mountPath: /run/secrets/kafka, readOnly: true}
            - {name: cache, mountPath: /var/cache/stream-ad}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: stream-ad}}
        - {name: kafka, secret: {secretName: stream-ad-kafka}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-ad
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # a halted partition must not block a node's drain
  selector:
    matchLabels: {app.kubernetes.io/name: stream-ad}
