# Set the three secrets in a file named .env beside this one: see docs/deploying.md.
name: trodden

x-trodden: &trodden
  build: .
  init: true
  restart: unless-stopped
  # Any other setting may go in this file too.
  env_file: .env
  environment:
    DATABASE_URL: postgres://trodden:${POSTGRES_PASSWORD:?set it in .env}@postgres/trodden
    BROKER_URL: redis://redis/0
    TRODDEN_SECRET_KEY: ${TRODDEN_SECRET_KEY:?set it in .env}
    TRODDEN_DIGEST_KEY: ${TRODDEN_DIGEST_KEY:?set it in .env}
  volumes:
    - models:/models
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started

services:
  web:
    <<: *trodden
    command: [up, --only, web, --host, 0.0.0.0]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      # The first start downloads the models.
      start_period: 10m

  worker:
    <<: *trodden
    command: [up, --only, worker]
    deploy:
      replicas: 2

  scheduler:
    <<: *trodden
    command: [up, --only, scheduler]

  postgres:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    command: [postgres, --jit=off, --log_min_error_statement=panic, --log_error_verbosity=terse]
    shm_size: 1gb
    environment:
      POSTGRES_USER: trodden
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trodden]
      interval: 2s
      start_period: 2m

  redis:
    image: redis:8
    restart: unless-stopped
    # What is owed is recorded in Postgres, so Redis need keep nothing.
    command: [redis-server, --save, ""]

volumes:
  models:
  postgres:
