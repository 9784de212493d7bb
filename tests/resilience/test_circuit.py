from streamproc.resilience.circuit import PROBE_PRIORITY, Circuit
from streamproc.resilience.settings import BreakerSettings


def circuit_with(**settings):
    return Circuit(BreakerSettings(name="crm", **settings))


def opened(**settings):
    circuit = circuit_with(consecutive_failures=1, **settings)
    circuit.failed(circuit.admit(0), 0)
    return circuit


def test_no_more_probes_are_in_flight_than_allowed():
    circuit = opened(half_open_probes=2)
    first, second, third = (circuit.admit(30) for _ in range(3))
    assert first.probe and second.probe and third is None
    circuit.release(first)
    assert circuit.admit(30).probe


def test_a_late_probes_success_does_not_close_a_breaker_that_has_reopened():
    circuit = opened(half_open_probes=2)
    slow, quick = circuit.admit(30), circuit.admit(30)
    circuit.failed(quick, 31)
    circuit.succeeded(slow, 32)
    assert circuit.state == "open"
    assert circuit.admit(60.9) is None


def test_the_node_with_the_least_tried_item_probes_first_but_cannot_keep_the_probe():
    circuit = opened()
    assert circuit.admit(1, "fresh", tries=0) is None
    assert circuit.admit(30, "poisoned", tries=4) is None
    assert circuit.admit(30 + PROBE_PRIORITY, "poisoned", tries=4).probe
