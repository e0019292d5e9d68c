# For clients and agents.
apiVersion: v1
kind: Service
metadata:
  name: belfry
spec:
  selector: {app.kubernetes.io/name: belfry-scheduler}
  ports:
    - {name: http, port: 8899}
---
# Gives each scheduler the name by which the others and the agents reach it.
apiVersion: v1
kind: Service
metadata:
  name: belfry-scheduler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: belfry-scheduler}
  ports:
    - {name: http, port: 8899}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: belfry-scheduler
spec:
  serviceName: belfry-scheduler
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: belfry-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: belfry-scheduler}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: belfry
          args:
            - scheduler
            - --set=hostname=$(POD_NAME).belfry-scheduler.$(POD_NAMESPACE).svc
            - --set=data_dir=/var/lib/belfry/data
            - --set=local_agent=false
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          envFrom:
            - configMapRef: {name: belfry-settings}
            - secretRef: {name: belfry-secrets}
          ports:
            - {name: http, containerPort: 8899}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /healthz, which fails while there is no leader; a restart would not mend that.
          livenessProbe:
            tcpSocket: {port: http}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/belfry}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: belfry-scheduler
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: belfry-scheduler}
