# Two nodes of eight GPUs, under KubeRay 1.6 or later. Change the image and the URIs, then:
#   kubectl create secret generic object-store --from-env-file=aws.env
#   kubectl apply -f launch/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rec-dist
spec:
  entrypoint: >-
    rec-dist train s3://my-bucket/data --model deepfm --out s3://my-bucket/runs/deepfm --address auto --workers 16
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the driver runs here, and no worker
      template:
        spec:
          terminationGracePeriodSeconds: 150
          securityContext: &unprivileged
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: head
              image: &image registry.example.com/rec-dist:cuda
              envFrom:
                - secretRef:
                    name: object-store # the driver passes it on to its workers
              resources:
                limits: { cpu: "4", memory: 16Gi }
    workerGroupSpecs:
      - groupName: gpus
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 150
            securityContext: *unprivileged
            containers:
              - name: worker
                image: *image
                env:
                  - name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S # for an evicted pod's workers to save in
                    value: "120"
                resources:
                  limits: { cpu: "64", memory: 512Gi, nvidia.com/gpu: "8" }
