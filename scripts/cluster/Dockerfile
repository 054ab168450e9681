# The image for rayjob.yaml. From the root of the checkout:
#   docker build --file scripts/cluster/Dockerfile --tag refusal-ray:0.1.0 .
# The devel image has nvcc, with which vLLM compiles the default judge's kernels as it starts.
# Its CUDA is that of torch's wheels. The node supplies the driver, 580 or later.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# Triton compiles against Python's headers, and KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv

ENV PATH=/opt/venv/bin:$PATH \
    CUDA_HOME=/usr/local/cuda \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    VLLM_NO_USAGE_STATS=1

WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY conf conf
COPY datasets datasets
COPY refusal_ray refusal_ray
# The job server is in ray[default].
# Without its kernels, vLLM would download or compile them at each start of a pod. Its command line
# fails where it finds no device, as in a build, unless it is told of one.
# The first requirement is this checkout, which has no version to pin.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[vllm]" "ray[default]==2.61.0" \
    && VLLM_TARGET_DEVICE=cpu vllm download-kernels \
    && userdel --remove ubuntu \
    && useradd --create-home --uid 1000 ray \
    && echo "provider: {type: local}" > /home/ray/ray_bootstrap_config.yaml

USER 1000
WORKDIR /home/ray
