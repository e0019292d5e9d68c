# Three schedulers that elect their leader through a database. docs/reference/kubernetes.md says how to use this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
replicas:
  - {name: belfry-scheduler, count: 3}
configMapGenerator:
  - name: belfry-settings
    behavior: merge
    literals:
      # The secret belfry-secrets must have BELFRY_EVENT_TRACE_RDB_URL.
      - BELFRY_ELECTION=sql
