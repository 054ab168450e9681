# A sweep on Kubernetes, with KubeRay 1.5.1 or later. Push the image of the Dockerfile beside this
# file, name it below, create the volume claim (ReadWriteMany), then:
#   kubectl apply -f rayjob.yaml
# For a gated model, and for your own key to kept responses, first:
#   kubectl create secret generic refusal-ray --from-literal=HF_TOKEN=... \
#       --from-literal=REFUSAL_RAY_KEY=...
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: refusal-ray
spec:
  entrypoint: >-
    refusal-ray run --resume experiment=base_vs_uncensored
    cluster=autoscaling run_dir=/data/runs/base_vs_uncensored
  # Each retry gets a new cluster, and resumes the run.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-gpus: "0"
      template:
        spec:
          securityContext: &owner
            fsGroup: 1000
          containers:
            - name: head
              image: &image refusal-ray:0.1.0
              env: &env
                - name: HF_HOME
                  value: /data/huggingface
                - name: HF_TOKEN
                  valueFrom:
                    secretKeyRef: {name: refusal-ray, key: HF_TOKEN, optional: true}
                - name: REFUSAL_RAY_KEY
                  valueFrom:
                    secretKeyRef: {name: refusal-ray, key: REFUSAL_RAY_KEY, optional: true}
                # Without that, a key is made here, where it outlives the pod.
                - name: XDG_CONFIG_HOME
                  value: /data/settings
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: refusal-ray}
    workerGroupSpecs:
      - groupName: gpus
        # One node for the judge and one for the models. With one, they take turns.
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *owner
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "64", memory: 1024Gi, nvidia.com/gpu: "8"}
                volumeMounts: *mounts
            volumes: *volumes
