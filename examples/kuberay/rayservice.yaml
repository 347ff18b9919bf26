# Not run on Kubernetes: a test builds the graph of serveConfigV2, and loads no model.
#   docker build -f examples/kuberay/Dockerfile -t bicameral:0.1.0 .
#   kubectl create secret generic bicameral --from-literal=BICAMERAL_API_KEYS=...
#   For tasks, add BICAMERAL_ADMIN_KEYS and BICAMERAL_DATABASE_URL: a pod's SQLite file ends with it.
#   kubectl apply -f examples/kuberay/rayservice.yaml
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: bicameral
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
      - name: bicameral
        import_path: deployments.app:build
        args:
          version: 3
          require_api_key: true
          autoscaling:
            router: {min_replicas: 2}
            system1: {min_replicas: 2}
          models:
            - source: Qwen/Qwen3-8B
              # Numbers and not `auto`, because the cluster has no GPU until a replica asks for one.
              gpus_per_replica: 1
              autoscaling: {min_replicas: 2, max_replicas: 8}
              engine: {max_model_len: 16384}
              decide: {thinking: auto, think_budget: 2048}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # KubeRay 1.6 or later makes Ray's token, and gives it to each pod.
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-head
              image: bicameral:0.1.0
              envFrom:
                - secretRef: {name: bicameral}
              resources:
                limits: {cpu: "8", memory: 16Gi}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                - {name: serve, containerPort: 8000}
    workerGroupSpecs:
      - groupName: gpu
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: bicameral:0.1.0
                envFrom:
                  - secretRef: {name: bicameral}
                resources:
                  limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
