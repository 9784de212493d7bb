"""What a client reports on the side, and what its errors mean for us."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from streamproc.broker.interface import BrokerError, BrokerUnavailable
from streamproc.broker.kafka.config import Settings, without_secrets
from streamproc.broker.kafka.login import Login
from streamproc.model.errors import DefinitionError, describe

logger = logging.getLogger("streamproc.kafka")

Client = TypeVar("Client")

_DENIED_RESOURCES = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: "topic",
    KafkaError.GROUP_AUTHORIZATION_FAILED: "group",
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "transactional_id",
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: "cluster",
}
_PASSING = {
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._RESOLVE,
    KafkaError._AUTHENTICATION,  # `Watch.check` raises for a refusal that will not pass.
    KafkaError._WAIT_COORD,
    KafkaError._DESTROY_BROKER,
    KafkaError._NOENT,  # "No leaders found": the one that was known has just gone.
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
}


def is_passing(error: KafkaError) -> bool:
    return error.code() in _PASSING or error.retriable()


def error_of(exception: KafkaException) -> KafkaError:
    error: KafkaError = exception.args[0]
    return error


class Watch:
    """Listens to one client. librdkafka retries a failed login for ever, and tells of it only here.

    Its callbacks run on whichever thread polls or closes the client. Each field is one reference that is
    replaced whole, so it needs no lock; a refusal that a race drops comes again with the next login.
    """

    def __init__(self, settings: Mapping[str, Any], login: Login) -> None:
        self._settings = settings
        self._login = login
        self._brokers = settings["bootstrap.servers"]
        self._refusal: str | None = None
        self._last_trouble: str | None = None
        self._token_trouble: str | None = None

    def open(self, kind: Callable[[Settings], Client], extra: Mapping[str, Any] = {}) -> Client:
        if "oauth_cb" in self._settings:
            extra = {**extra, "oauth_cb": self._fetch_token}
        try:
            return kind({**self._settings, **extra, "error_cb": self._on_error, "logger": self})
        except (KafkaException, TypeError) as error:
            if self._token_trouble:
                failure = BrokerUnavailable if self._login.has_worked else BrokerError
                raise failure(f"cannot log in to Kafka at {self._brokers}: {self._token_trouble}") from None
            reason = error_of(error).str() if isinstance(error, KafkaException) else str(error)
            raise DefinitionError(f"the Kafka settings cannot be used: {self._hide(reason)}") from None

    def log(self, level: int, template: str, *arguments: object) -> None:
        """librdkafka's log. It calls each failed attempt to connect an error, so it shows only on request."""
        shown_at = max(level, logging.INFO) if "debug" in self._settings else logging.DEBUG
        if logger.isEnabledFor(shown_at):
            logger.log(shown_at, "%s", self._hide(template % arguments))

    def check(self) -> None:
        if self._refusal:
            refusal, self._refusal = self._refusal, None
            raise BrokerError(refusal)

    def denial(self, error: KafkaError, **rights: str) -> BrokerError | None:
        """`rights` says, for each kind of resource, what the call needed: topic='Read on topic "a"'."""
        resource = _DENIED_RESOURCES.get(error.code())
        if resource is None:
            return None
        right = rights.get(resource) or f"a right on the {resource.replace('_', ' ')} ({error.str()})"
        user = self._settings.get("sasl.username")
        who = f'user "{user}"' if user else "this client"
        return BrokerError(f"Kafka denies {who} {right}; `streamproc topics --acls` lists the rights needed")

    def explain(self, error: KafkaError, doing: str, **rights: str) -> BrokerError:
        if denial := self.denial(error, **rights):
            return denial
        if not is_passing(error):
            return BrokerError(f"Kafka at {self._brokers} would not {doing}: {self._hide(error.str())}")
        reason = self._hide(self._last_trouble or error.str())
        return BrokerUnavailable(f"cannot reach Kafka at {self._brokers} to {doing}: {reason}")

    def _fetch_token(self, config: str) -> object:
        self._token_trouble = None
        try:
            return self._settings["oauth_cb"](config)
        except Exception as error:
            self._token_trouble = self._last_trouble = self._hide(f"oauth_cb raised {describe(error)}")
            logger.warning("%s", self._token_trouble)
            raise

    def _on_error(self, error: KafkaError) -> None:
        code, text = error.code(), self._hide(error.str())
        # After a failed refresh the old token is still good, and librdkafka asks again in ten seconds.
        if code == KafkaError._ALL_BROKERS_DOWN or "Failed to acquire SASL OAUTHBEARER token" in text:
            return
        self._last_trouble = text
        # "Local:" marks a connection that broke during the login, as when a broker restarts.
        if code == KafkaError._AUTHENTICATION and "Local:" not in text:
            advice = f"cannot log in to Kafka at {self._brokers}; check the sasl settings"
        elif code == KafkaError._SSL and ("certificate" in text or "alert" in text):
            advice = f"no TLS connection to Kafka at {self._brokers}; check the ssl settings"
        else:
            return
        if not self._login.may_pass(text, time.monotonic()):
            self._refusal = f"{advice}: {text}"

    def _hide(self, text: str) -> str:
        return without_secrets(text, self._settings)


def right_on_topics(operation: str, topics: Iterable[str]) -> str:
    return f"{operation} on topic " + " or ".join(f'"{topic}"' for topic in sorted(topics))
