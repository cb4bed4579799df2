# From the repository's root:  docker build -f deploy/docker/Dockerfile -t vcdstream:0.1.0 .

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY vcdstream vcdstream
COPY daemon daemon
RUN python -m venv /opt/vcdstream \
    && /opt/vcdstream/bin/pip install --no-cache-dir ".[concepts]"

FROM python:3.11-slim-bookworm
# libsrt reads SRT, redis-server is the private store, and tini reaps orphans.
# Debian's versions are left open, so that a rebuild takes its security fixes.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libsrt1.5-gnutls redis-server tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data vcdstream \
    && install -d -o vcdstream -g vcdstream -m 700 /data
COPY --from=build /opt/vcdstream /opt/vcdstream

ENV PATH=/opt/vcdstream/bin:$PATH \
    NUMBA_CACHE_DIR=/data/numba \
    VCDSTREAM_DATA_DIR=/data \
    VCDSTREAM_LISTEN=0.0.0.0:9464
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 9464
HEALTHCHECK --interval=15s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/healthz', timeout=5)"]
ENTRYPOINT ["tini", "--", "vcdstream"]
CMD ["run"]
