# docs/reference/kubernetes.md says how to use this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [scheduler.yaml, agent.yaml]
images:
  - {name: belfry, newName: belfry, newTag: latest}
configMapGenerator:
  - name: belfry-settings
    literals:
      # For standbys on ZooKeeper, set it before you raise the schedulers' replicas.
      - BELFRY_ZK_SERVERS=
