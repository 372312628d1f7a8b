# askonce on PostgreSQL. See docs/how-to/deployment.md.
name: askonce

services:
  askonce:
    build: .
    restart: unless-stopped
    # Any other ASKONCE_ setting can go in .env too.
    env_file:
      - path: .env
        required: false
    environment:
      ASKONCE_DATABASE_URL: postgresql://askonce@postgres/askonce
      ASKONCE_PUBLIC_URL: ${ASKONCE_PUBLIC_URL:-http://127.0.0.1:8642}
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:8642:8642
    volumes:
      - data:/data # Holds the secret key.
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    stop_grace_period: 30s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: askonce
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since during its first start PostgreSQL answers on its socket before it is ready.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=askonce]
      interval: 2s
      retries: 30

volumes:
  data:
  postgres:
