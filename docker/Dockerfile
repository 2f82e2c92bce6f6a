# Build from the repository's root; docs/docker.md has the commands.
ARG BASE=debian:12.12-slim
# gpu or cpu
ARG DEVICE=gpu

FROM ${BASE} AS build
ARG DEVICE
COPY docker/install.sh /src/docker/
RUN /src/docker/install.sh compilers
COPY . /src
RUN /src/docker/install.sh environment "${DEVICE}" /opt/tickmt

FROM ${BASE}
ARG DEVICE
ARG USER_ID=1000
COPY docker/install.sh docker/ssh_config docker/sshd_config /src/docker/
RUN /src/docker/install.sh system "${DEVICE}" "${USER_ID}"
COPY --from=build /opt/tickmt /opt/tickmt
RUN /src/docker/install.sh loader /opt/tickmt

ENV PATH=/opt/tickmt/bin:${PATH} LANG=C.UTF-8
USER ${USER_ID}
WORKDIR /workspace
# tini passes signals on to the command and reaps the ranks that sshd leaves behind.
ENTRYPOINT ["tini", "--"]
CMD ["nmt", "doctor"]
