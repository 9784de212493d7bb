"""librdkafka's settings: our defaults, the user's over them, and what the guarantees fix."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from streamproc.model.errors import DefinitionError

Settings = dict[str, Any]

_COMMON_DEFAULTS = {
    "client.id": "streamproc",
    "topic.metadata.refresh.interval.ms": 30_000,  # How soon added partitions are noticed.
    "topic.metadata.refresh.fast.interval.ms": 20,
    "retry.backoff.ms": 20,
    "reconnect.backoff.ms": 20,  # Half of it also passes between a new client's first connections.
    "reconnect.backoff.max.ms": 2000,
    "socket.keepalive.enable": True,
    "enable.metrics.push": False,
}
# librdkafka asks the broker that it used last for metadata, so it has to hang up on a silent one in time.
_ADMIN_DEFAULTS = {"socket.timeout.ms": 10_000}
# Each new bootstrap starts the backoff anew, so a short one would keep up the load that is being throttled.
_LOGIN_BACKOFF_MS = 500
_CONSUMER_DEFAULTS = {
    "group.protocol": "classic",
    "socket.timeout.ms": 10_000,  # A plain commit has no other time limit.
    "queued.max.messages.kbytes": 16_384,
    "queued.min.messages": 50_000,
    "fetch.max.bytes": 4 << 20,
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    "fetch.wait.max.ms": 100,  # A partition that is assigned or resumed waits for the fetch under way.
}
_PRODUCER_DEFAULTS = {
    # Each topic's own limit is the one that counts, so ours is far above any usual one.
    "message.max.bytes": 64 << 20,
    "queue.buffering.max.kbytes": 65_536,
    "batch.size": 1_000_000,
    # Bootstrapping again leaves librdkafka waiting for a group coordinator that it has dropped (librdkafka
    # #5511). A producer that fails is replaced, and the new one bootstraps.
    "metadata.recovery.strategy": "none",
}
_CONSUMER_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_PRODUCER_FIXED = {"enable.idempotence": True, "acks": "all", "partitioner": "murmur2_random"}
_COMMON_FIXED = {"allow.auto.create.topics": False}
_FIXED = {**_COMMON_FIXED, **_CONSUMER_FIXED, **_PRODUCER_FIXED}

_REFUSED = {
    "bootstrap.servers": "name the brokers with --brokers",
    "metadata.broker.list": "name the brokers with --brokers",
    "group.id": "each node has a group of its own, named after it",
    "group.instance.id": "use --instance-id",
    "transactional.id": "each worker has ids of its own; see --instance-id",
    **dict.fromkeys(
        ["request.required.acks", "auto.commit.enable", "default.topic.config", "topic.blacklist"],
        "it could undo the delivery guarantees",
    ),
    **dict.fromkeys(
        ["error_cb", "logger", "on_delivery", "on_commit", "delivery.report.only.error"],
        'streamproc uses it; see the logger "streamproc.kafka"',
    ),
}
_SECRET_WORDS = ("password", "secret", "passphrase", "key.pem", "oauthbearer.config", "jaas")


def checked(config: Mapping[str, Any]) -> Settings:
    """The user's settings, ready to use. librdkafka itself refuses names and values that it doesn't know."""
    problems = []
    for name, value in config.items():
        # librdkafka takes a topic's settings with this prefix too.
        plain = name.removeprefix("topic.")
        if reason := _REFUSED.get(name) or _REFUSED.get(plain):
            problems.append(f'the Kafka setting "{name}" cannot be set: {reason}')
        elif plain in _FIXED and _text(value) != _text(_FIXED[plain]):
            problems.append(
                f'the Kafka setting "{name}" has to stay {_text(_FIXED[plain])}, or the guarantees would'
                " not hold; remove it"
            )
    if problems:
        raise DefinitionError(*problems)
    settings = dict(config)
    if isinstance(name := settings.get("oauth_cb", ()), str):
        try:
            settings["oauth_cb"] = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise DefinitionError(
                f'the Kafka setting "oauth_cb" has to be module:function: {error}'
            ) from None
    return settings


def without_secrets(text: str, config: Mapping[str, Any]) -> str:
    for name, value in config.items():
        if value and any(word in name for word in _SECRET_WORDS):
            text = text.replace(str(value), "[hidden]")
    return text


def admin_settings(brokers: str, config: Mapping[str, Any]) -> Settings:
    return _ADMIN_DEFAULTS | _common_settings(brokers, config)


def _common_settings(brokers: str, config: Mapping[str, Any]) -> Settings:
    settings = {**_COMMON_DEFAULTS, **config, **_COMMON_FIXED, "bootstrap.servers": brokers}
    if "sasl" in _text(config.get("security.protocol")) and "reconnect.backoff.ms" not in config:
        settings["reconnect.backoff.ms"] = min(
            _LOGIN_BACKOFF_MS, number(settings, "reconnect.backoff.max.ms")
        )
    return settings


def consumer_settings(brokers: str, config: Mapping[str, Any], group: str) -> Settings:
    settings = {
        **_CONSUMER_DEFAULTS,
        **_common_settings(brokers, config),
        **_CONSUMER_FIXED,
        "group.id": group,
    }
    # It is meant for writes. Here librdkafka would demand fetches as large.
    settings.pop("message.max.bytes", None)
    if settings["group.protocol"] == "classic":
        settings.setdefault("session.timeout.ms", 10_000)
        # Heartbeats are also how a member hears of a rebalance.
        settings.setdefault("heartbeat.interval.ms", min(500, number(settings, "session.timeout.ms") // 4))
        settings.setdefault("partition.assignment.strategy", "cooperative-sticky")
    return settings


def producer_settings(brokers: str, config: Mapping[str, Any], transactional_id: str | None) -> Settings:
    settings = {**_PRODUCER_DEFAULTS, **_common_settings(brokers, config), **_PRODUCER_FIXED}
    settings.setdefault("transaction.timeout.ms", 10_000)
    if transactional_id is not None:
        settings["transactional.id"] = transactional_id
    elif "delivery.timeout.ms" not in settings:
        settings.setdefault("message.timeout.ms", settings["transaction.timeout.ms"])
    return settings


def number(settings: Mapping[str, Any], name: str) -> int:
    try:
        return int(settings[name])
    except ValueError:
        raise DefinitionError(f'the Kafka setting "{name}" has to be a whole number') from None


def _text(value: object) -> str:
    return "all" if str(value) == "-1" else str(value).lower()
