# docker compose up --build
# With a Dask cluster:
# LINSERVE_DASK_SCHEDULER=tcp://scheduler:8786 docker compose --profile cluster up --build

x-linserve: &linserve
  build: .
  # Reaps the processes that a killed child leaves behind.
  init: true
  restart: unless-stopped
  volumes:
    - data:/data
  healthcheck:
    disable: true
  # Put any setting of docs/reference/configuration.md in .env, beside this file.
  env_file:
    - path: .env
      required: false
  # These win over .env. Those that name a variable may also come from the shell.
  environment:
    LINSERVE_DATA_DIR: /data
    LINSERVE_DATABASE_URL: ${LINSERVE_DATABASE_URL:-postgresql://linserve@database:5432/linserve}
    PGPASSWORD: ${POSTGRES_PASSWORD:-linserve}
    LINSERVE_API_KEYS: ${LINSERVE_API_KEYS:-}
    LINSERVE_PREDICT_KEYS: ${LINSERVE_PREDICT_KEYS:-}
    LINSERVE_METRICS_KEYS: ${LINSERVE_METRICS_KEYS:-}
    LINSERVE_DASK_SCHEDULER: ${LINSERVE_DASK_SCHEDULER:-}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: linserve
      POSTGRES_DB: linserve
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-linserve}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that runs during the first set-up listens on a socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, linserve]
      interval: 2s
      retries: 30

  migrate:
    <<: *linserve
    command: [linserve, migrate]
    restart: "no"
    depends_on:
      database:
        condition: service_healthy

  api:
    <<: *linserve
    # Keys are optional only because the port is published on the loopback address alone.
    command: [linserve, serve, --host, 0.0.0.0, --port, "8000", --trainers, "0", --allow-no-keys]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      disable: false
    stop_grace_period: 30s
    depends_on: &migrated
      migrate:
        condition: service_completed_successfully

  trainer:
    <<: *linserve
    command: [linserve, trainer]
    stop_grace_period: 30s
    depends_on: *migrated

  # Dask runs any code that reaches it, so these ports stay unpublished, and it gets no secrets.
  scheduler:
    <<: *linserve
    profiles: [cluster]
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard]
    env_file: []
    environment:
      # A worker that hangs is otherwise waited on for five minutes.
      DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL: 60s

  worker:
    <<: *linserve
    profiles: [cluster]
    # Docker restarts it. Dask's nanny would also set a malloc option that slows reading blocks.
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-nanny, --no-dashboard]
    env_file: []
    environment:
      OPENBLAS_NUM_THREADS: "1"
    deploy:
      replicas: 2
    depends_on: [scheduler]

volumes:
  database:
  data:
