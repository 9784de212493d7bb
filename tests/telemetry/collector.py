"""OTLP receivers on loopback, for HTTP and for gRPC."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Received:
    def spans(self):
        return [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                attributes=_plain(span.attributes),
                events=[event.name for event in span.events],
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                resource=_plain(group.resource.attributes),
            )
            for body in self.bodies["/v1/traces"]
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def sums(self, name):
        """A counter's points as they came, each as its attributes and its value."""
        return [
            (_plain(point.attributes), point.as_int)
            for body in self.bodies["/v1/metrics"]
            for group in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
            for point in metric.sum.data_points
            if metric.name == name
        ]


class Collector(_Received, ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = {"/v1/traces": [], "/v1/metrics": []}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class GrpcCollector(_Received):
    """With a trustme certificate, it speaks TLS."""

    def __init__(self, certificate=None):
        self.bodies = {"/v1/traces": [], "/v1/metrics": []}
        self.headers = {}
        services = {"trace.v1.TraceService": "/v1/traces", "metrics.v1.MetricsService": "/v1/metrics"}
        self._server = grpc.server(ThreadPoolExecutor(2), [self._service(*each) for each in services.items()])
        if certificate:
            pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
            port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()

    def _service(self, name, path):
        def export(body, call):
            self.headers |= dict(call.invocation_metadata())
            self.bodies[path].append(body)
            return b""

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        return grpc.method_handlers_generic_handler(f"opentelemetry.proto.collector.{name}", methods)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies[self.path].append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(200)
        self.end_headers()


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
