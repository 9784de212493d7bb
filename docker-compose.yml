# The orders example on Kafka and Redis, for one machine. Run `docker compose up --build`, then open
# http://localhost:8642 and sign in with the token below.
name: streamproc

x-streamproc: &streamproc
  build: .
  read_only: true
  tmpfs: [/tmp, "/data:mode=1777"]
  environment: &environment
    STREAMPROC_BROKERS: kafka:19092
    STREAMPROC_REDIS_URL: redis://redis:6379/0

services:
  kafka:
    image: apache/kafka:4.2.2  # Later releases can lose a transaction's marker: see docs/kafka.md.
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 30s
      retries: 12

  redis:
    image: redis:7-alpine
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  # Writes 1,000 orders. For more: docker compose run --rm orders
  orders:
    <<: *streamproc
    entrypoint: [sh, -c]
    command:
      - >-
        python /app/topologies/orders.py |
        streamproc produce /app/topologies/orders.py orders.raw --key customer_id --partitions 4
    depends_on:
      kafka: {condition: service_healthy}

  worker:
    <<: *streamproc
    command: [run, /app/topologies/orders.py, "--http=:8080", --grace=25]
    stop_grace_period: 35s  # A worker that hangs prints its stacks 5 s after --grace.
    restart: on-failure
    deploy:
      replicas: 2
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 10s
    depends_on:
      orders: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  console:
    <<: *streamproc
    command: [console, /app/topologies/orders.py, "--http=:8642"]
    ports: ["127.0.0.1:8642:8642"]
    environment:
      <<: *environment
      STREAMPROC_CONSOLE_TOKEN: ${STREAMPROC_CONSOLE_TOKEN:-only-for-localhost}
    depends_on:
      worker: {condition: service_healthy}
