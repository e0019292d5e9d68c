apiVersion: apps/v1
kind: Deployment
metadata:
  name: belfry-agent
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: belfry-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: belfry-agent}
    spec:
      # Longer than --drain-timeout, so that the agent has time to stop and report what is left.
      terminationGracePeriodSeconds: 330
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: belfry
          args:
            - agent
            - --join=http://belfry:8899
            - --token-file=/etc/belfry/agent-token
            - --name=$(POD_NAME)
            - --cpu=$(CPU_LIMIT)m
            - --memory-mb=$(MEMORY_LIMIT)
            # At the container's limit the kernel would kill the agent and every job.
            - --reserved-memory-mb=256
            - --data-dir=/var/lib/belfry/agent
            - --drain-timeout=5m
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
            - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
          resources:
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/belfry}
            - {name: token, mountPath: /etc/belfry, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - name: token
          secret:
            secretName: belfry-secrets
            items:
              - {key: BELFRY_AGENT_TOKEN, path: agent-token}
