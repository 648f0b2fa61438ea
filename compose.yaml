name: geoblob

x-geoblob: &geoblob
  image: geoblob:local
  pull_policy: never

x-postgres: &postgres
  image: postgres:18
  restart: unless-stopped
  depends_on:
    secrets: { condition: service_completed_successfully }
  healthcheck:
    # Over TCP, because the image's first, temporary server answers only on its socket.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=geoblob]
    interval: 2s
    retries: 30

services:
  # Builds the image, and makes the random secrets on the first start. Each is mounted only where it is needed.
  secrets:
    <<: *geoblob
    build: .
    command:
      - secrets
      - /secrets/primary-db/password
      - /secrets/secondary-db/password
      - /secrets/pairing/site-token
    volumes:
      - primary-db-secret:/secrets/primary-db
      - secondary-db-secret:/secrets/secondary-db
      - pairing-secret:/secrets/pairing

  primary-db:
    <<: *postgres
    environment:
      POSTGRES_USER: geoblob
      POSTGRES_PASSWORD_FILE: /secrets/primary-db/password
    volumes:
      - primary-db:/var/lib/postgresql
      - primary-db-secret:/secrets/primary-db:ro

  secondary-db:
    <<: *postgres
    environment:
      POSTGRES_USER: geoblob
      POSTGRES_PASSWORD_FILE: /secrets/secondary-db/password
    volumes:
      - secondary-db:/var/lib/postgresql
      - secondary-db-secret:/secrets/secondary-db:ro

  primary:
    <<: *geoblob
    restart: unless-stopped
    command: [serve, --role, primary, --port, "8470", --pair, secondary]
    environment:
      GEOBLOB_DIR: /data
      GEOBLOB_HOST: 0.0.0.0
      GEOBLOB_PUBLIC_URL: http://primary:8470
      GEOBLOB_DATABASE_URL: postgresql://geoblob@primary-db:5432/geoblob
      GEOBLOB_DATABASE_PASSWORD_FILE: /secrets/primary-db/password
      GEOBLOB_SITE_TOKEN_FILE: /secrets/pairing/site-token
    volumes:
      - primary:/data
      - primary-db-secret:/secrets/primary-db:ro
      - pairing-secret:/secrets/pairing:ro
    ports: ["127.0.0.1:8470:8470"]
    depends_on:
      primary-db: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8470/readyz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 30s

  secondary:
    <<: *geoblob
    restart: unless-stopped
    command: [serve, --role, secondary, --port, "8471", --primary-url, "http://primary:8470"]
    environment:
      GEOBLOB_DIR: /data
      GEOBLOB_HOST: 0.0.0.0
      GEOBLOB_PUBLIC_URL: http://secondary:8471
      GEOBLOB_DATABASE_URL: postgresql://geoblob@secondary-db:5432/geoblob
      GEOBLOB_DATABASE_PASSWORD_FILE: /secrets/secondary-db/password
      GEOBLOB_SITE_TOKEN_FILE: /secrets/pairing/site-token
    volumes:
      - secondary:/data
      - secondary-db-secret:/secrets/secondary-db:ro
      - pairing-secret:/secrets/pairing:ro
    ports: ["127.0.0.1:8471:8471"]
    depends_on:
      secondary-db: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8471/readyz', trust_env=False).raise_for_status()"]
      interval: 10s
      start_period: 30s

volumes:
  primary:
  secondary:
  primary-db:
  secondary-db:
  primary-db-secret:
  secondary-db-secret:
  pairing-secret:
