# EXCITE_TOKEN=... docker compose up --build. See docs/deployment.md.
name: excite

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-excite: &excite
  <<: *confined
  build:
    context: .
    dockerfile: docker/Dockerfile
  init: true
  networks: [inside]
  depends_on:
    redis:
      condition: service_healthy

services:
  gateway:
    <<: *confined
    image: nginxinc/nginx-unprivileged:1.28-alpine
    ports:
      - "${EXCITE_PUBLISH:-8750}:8750"
    volumes:
      - ./docker/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    networks: [outside, inside]
    depends_on:
      api:
        condition: service_healthy
    healthcheck:
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8750/healthz"]
      interval: 10s

  api:
    <<: *excite
    command: [serve]
    environment:
      EXCITE_REDIS: redis://redis:6379/0
      EXCITE_TOKEN: ${EXCITE_TOKEN:?Set EXCITE_TOKEN to a long random secret}
      EXCITE_READ_TOKEN: ${EXCITE_READ_TOKEN:-}
      EXCITE_ALLOW_HOST: ${EXCITE_ALLOW_HOST:-}
      EXCITE_STORAGE_MB: ${EXCITE_STORAGE_MB:-2000}
    deploy:
      replicas: 2

  worker:
    <<: *excite
    command: [worker]
    environment:
      EXCITE_REDIS: redis://redis:6379/0
    cpu_shares: 128 # Jobs yield to the rigs.
    healthcheck:
      test: ["CMD", "python", "-c", "import os, redis; redis.from_url(os.environ['EXCITE_REDIS']).ping()"]
      interval: 30s
    deploy:
      replicas: 2

  redis:
    <<: *confined
    image: redis:7.4-alpine
    user: redis
    command: [redis-server, /etc/redis.conf]
    volumes:
      - ./docker/redis.conf:/etc/redis.conf:ro
      - redis-data:/data
    networks: [inside]
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 120s

networks:
  outside:
  inside:
    internal: true

volumes:
  redis-data:
