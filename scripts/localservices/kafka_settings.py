"""Broker settings that make tests quick without weakening any guarantee that they check."""

JVM_OPTIONS = ("-Xms256m", "-Xmx1536m", "-XX:+UseParallelGC", "-Djava.awt.headless=true")
QUICK_COMPILER = "-XX:TieredStopAtLevel=1"


def quick_settings(nodes: int) -> dict[str, object]:
    replicas = min(nodes, 3)
    in_sync = max(replicas - 1, 1)
    return {
        # A misspelt topic has to fail, as it does in production.
        "auto.create.topics.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": in_sync,
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": in_sync,
        "transaction.state.log.num.partitions": 2,
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": in_sync,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
        # The classic group protocol, where the client chooses its session timeout.
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 500,
        # The consumer group protocol, where the broker does.
        "group.consumer.session.timeout.ms": 6000,
        "group.consumer.min.session.timeout.ms": 500,
        "group.consumer.heartbeat.interval.ms": 500,
        "group.consumer.min.heartbeat.interval.ms": 100,
        "group.consumer.assignment.interval.ms": 0,
        # Retention and compaction act within seconds.
        "log.initial.task.delay.ms": 1000,
        "log.retention.check.interval.ms": 1000,
        "log.cleaner.backoff.ms": 500,
        "log.segment.delete.delay.ms": 1000,
        # Thousands of topics stay cheap.
        "log.index.size.max.bytes": 256 * 1024,
        "log.cleaner.dedupe.buffer.size": 32 * 1024 * 1024,
        # A killed node can register again only once its old session has expired.
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 6000,
    }
