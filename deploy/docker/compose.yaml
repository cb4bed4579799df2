# The daemon, its workers, Redis, Prometheus and Grafana on one machine. See docs/deploy.md.
name: vcdstream

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  logging:
    driver: local

x-vcdstream: &vcdstream
  <<: *hardened
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  stop_grace_period: 60s
  environment:
    # A container is in UTC unless told otherwise, which would shift schedules and broadcast days.
    TZ: ${TZ:?put your time zone in .env, such as TZ=Europe/Berlin}
    VCDSTREAM_CONFIG: /etc/vcdstream.toml
    VCDSTREAM_REDIS_URL: redis://:${REDIS_PASSWORD:?put a password of letters and digits in .env}@redis
    VCDSTREAM_QUEUE_URL: redis://:${REDIS_PASSWORD}@queue

x-redis: &redis
  <<: *hardened
  image: redis:7.2-bookworm
  user: redis
  networks: [storage]
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD}
  healthcheck:
    test: [CMD-SHELL, redis-cli ping | grep -q PONG]
    interval: 5s
    start_period: 5m

services:
  daemon:
    <<: *vcdstream
    command: [run, --workers, "0", --references, /media/references, --watch, /media/inbox]
    ports: ["127.0.0.1:9464:9464"]
    networks: [default, storage]
    volumes:
      - daemon:/data
      - ${CONFIG:-../vcdstream.toml}:/etc/vcdstream.toml:ro
      - ${REFERENCES:-./references}:/media/references:ro
      - ${INBOX:-./inbox}:/media/inbox:ro
    # Compose stops in the reverse order, so open airings end while workers and Redis still answer.
    depends_on: [worker]

  # One container with several workers, which share one copy of the index.
  worker:
    <<: *vcdstream
    command: [worker, --workers, "${WORKERS:-2}", --listen, "0.0.0.0:9464"]
    networks: [storage]
    volumes:
      - worker:/data
      - ${CONFIG:-../vcdstream.toml}:/etc/vcdstream.toml:ro
    depends_on:
      redis: {condition: service_healthy}
      queue: {condition: service_healthy}

  redis:
    <<: *redis
    command: >-
      redis-server --requirepass ${REDIS_PASSWORD} --appendonly yes --appendfsync always --save ""
      --maxmemory ${REDIS_MEMORY:-4gb} --maxmemory-policy noeviction
    volumes: ["redis:/data"]

  # Jobs, locks and heartbeats, which would only wear the disk.
  queue:
    <<: *redis
    command: redis-server --requirepass ${REDIS_PASSWORD} --appendonly no --save ""

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - prometheus:/prometheus
      - ../prometheus:/etc/prometheus:ro

  grafana:
    <<: *hardened
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # Anyone on this machine may look, and there is no account with a well-known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/vcdstream.json
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro
      - ../grafana/dashboard.json:/etc/dashboards/vcdstream.json:ro

networks:
  storage:
    internal: true

volumes:
  daemon:
  worker:
  redis:
  prometheus:
  grafana:
