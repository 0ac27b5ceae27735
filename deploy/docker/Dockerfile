# From the repository's root:
#   docker build -f deploy/docker/Dockerfile -t jetinfer:cpu .
#   docker build -f deploy/docker/Dockerfile -t jetinfer:cuda --target cuda .
ARG GO_VERSION=1.26
ARG PYTHON_VERSION=3.12

# The binary uses cgo, so both images must be of one Debian release.
FROM golang:${GO_VERSION}-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN --mount=type=cache,target=/go/pkg/mod go mod download
COPY . .
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=1 go build -trimpath -ldflags '-s -w' -o /jetinfer ./cmd/jetinfer

FROM python:${PYTHON_VERSION}-slim-bookworm AS python

FROM python AS libraries-cpu
COPY deploy/docker/install-libraries deploy/docker/cpu.txt /build/
RUN /build/install-libraries /build/cpu.txt /opt/onnxruntime

FROM python AS libraries-cuda
COPY deploy/docker/install-libraries deploy/docker/cuda.txt /build/
RUN /build/install-libraries /build/cuda.txt /opt/onnxruntime

FROM python AS base
# tini reaps what the processes of Python models leave behind. Many wheels need libgomp, and uv installs them faster.
# torch.compile and vLLM call a compiler while they run, and git+https requirements need git.
# Debian withdraws old versions, so they cannot be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git libgomp1 tini \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.13.15 \
    && groupadd --gid 10001 jetinfer \
    && useradd --uid 10001 --gid 10001 --home-dir /var/cache/jetinfer --no-log-init --shell /usr/sbin/nologin jetinfer \
    && install --directory --owner 10001 --group 10001 /var/cache/jetinfer /var/lib/jetinfer \
    && echo /opt/onnxruntime >/etc/ld.so.conf.d/onnxruntime.conf
# With these two folders and /tmp, the root can be read-only. HOME is for the caches of installers and frameworks.
ENV HOME=/var/cache/jetinfer \
    JETINFER_CACHE=/var/cache/jetinfer \
    JETINFER_DATA=/var/lib/jetinfer \
    JETINFER_ONNXRUNTIME=/opt/onnxruntime/libonnxruntime.so.1.31.1
WORKDIR /var/cache/jetinfer
EXPOSE 4222 8000 8001
# tini signals jetinfer alone, which drains before it stops its children.
ENTRYPOINT ["tini", "--", "jetinfer"]
CMD ["--help"]

# The driver comes from the host. NVIDIA_VISIBLE_DEVICES is left to the runtime, so that a container gets only what it asks for.
FROM base AS cuda
COPY --from=libraries-cuda /opt/onnxruntime /opt/onnxruntime
# The loader's cache comes last in a search, so a Python model keeps the CUDA that its own packages bring.
RUN ldconfig
# Some clusters mount the driver under /usr/local/nvidia.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY examples/digits /usr/share/jetinfer/digits
COPY --from=build /jetinfer /usr/local/bin/jetinfer
USER 10001:10001

FROM base AS cpu
COPY --from=libraries-cpu /opt/onnxruntime /opt/onnxruntime
COPY examples/digits /usr/share/jetinfer/digits
COPY --from=build /jetinfer /usr/local/bin/jetinfer
USER 10001:10001
