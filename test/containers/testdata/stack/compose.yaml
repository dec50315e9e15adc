services:
  app:
    build: .
    ports: ["8000:80"]
    restart: unless-stopped
    init: true
    depends_on:
      db: {condition: service_healthy}
  db:
    image: files.example.com/debian:1
    user: postgres
    restart: unless-stopped
    stop_signal: SIGINT
    command:
      - sh
      - -ec
      - |
        PATH=$$(echo /usr/lib/postgresql/*/bin):$$PATH
        if [ ! -e "$$PGDATA" ]; then
          initdb --no-sync --auth=trust
          echo 'host all all samenet trust' >>"$$PGDATA/pg_hba.conf"
        fi
        exec postgres -h '*' -k /tmp
    environment: {PGDATA: /var/lib/postgresql/data}
    volumes: ["data:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/localhost/5432 && grep -q ready $$PGDATA/postmaster.pid"]
      interval: 5s
      timeout: 1m
      start_period: 20m
volumes:
  data:
