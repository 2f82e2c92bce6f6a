# Build from the repository's root; docs/docker.md has the commands.
ARG BASE=python:3.14-slim-bookworm
# gpu or cpu
ARG DEVICE=gpu

# Empty, unless `--build-context cuda=FOLDER` puts a CUDA toolkit in its place.
FROM scratch AS cuda

FROM ${BASE} AS build
ARG DEVICE
COPY docker/install.sh /src/docker/
RUN /src/docker/install.sh compilers
COPY . /src
# /cuda has Horovod compiled by that toolkit, rather than by NVIDIA's CUDA 13 wheels.
ARG HOROVOD_CUDA_HOME
RUN --mount=type=bind,from=cuda,target=/cuda /src/docker/install.sh environment "${DEVICE}" /opt/tickmt

FROM ${BASE}
ARG DEVICE
ARG USER_ID=1000
COPY docker/install.sh docker/ssh_config docker/sshd_config /src/docker/
RUN /src/docker/install.sh system "${DEVICE}" "${USER_ID}"
COPY --from=build /opt/tickmt /opt/tickmt
RUN /src/docker/install.sh loader /opt/tickmt

ENV PATH=/opt/tickmt/bin:${PATH} LANG=C.UTF-8
# The id cache goes into the mounted folder, so that it outlives the container.
ENV XDG_CACHE_HOME=/workspace/.cache
USER ${USER_ID}
WORKDIR /workspace
# tini passes signals on to the command and reaps the ranks that sshd leaves behind.
ENTRYPOINT ["tini", "--"]
CMD ["nmt", "doctor"]
