# docker build --target cuda -t rec-dist:cuda .      or --target cpu. See docs/clusters.md.
FROM python:3.11-slim-bookworm AS base
# LightGBM needs libgomp1, KubeRay's probes wget, and `ray up` rsync. Debian drops versions as it patches them.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 rec
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
WORKDIR /opt/rec-dist
COPY requirements/ requirements/

FROM base AS cpu
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps --index-url "$TORCH_CPU_INDEX" "$(grep '^torch==' requirements/base.txt)" \
    && pip install -r requirements/base.txt \
    && pip install --no-deps -r requirements/cluster.txt -r requirements/cpu.txt
COPY . .
RUN pip install --no-deps .
USER 1000
WORKDIR /home/rec
CMD ["rec-dist", "--help"]

# torch's usual build brings its own CUDA libraries. The driver comes from the host, by NVIDIA's container toolkit.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install -r requirements/base.txt \
    && pip install --no-deps -r requirements/cluster.txt -r requirements/cuda.txt
COPY . .
RUN pip install --no-deps .
USER 1000
WORKDIR /home/rec
CMD ["rec-dist", "--help"]
