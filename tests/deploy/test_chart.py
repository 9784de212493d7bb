"""The chart as Helm and a real API server see it."""

import pytest

from tests.deploy.kubernetes import ApiServer, Etcd
from tests.deploy.tools import CHART, helm, render
from tests.support.waiting import wait_until

SECRET = {"name": "shop", "key": "password"}
EVERYTHING = {
    "nodes": ["enrich"],
    "grace": 55,
    "kafka": {"secrets": {"sasl.password": SECRET}, "tlsSecret": "kafka-ca"},
    "redis": {"urlSecret": SECRET},
    "persistence": {"enabled": True, "storageClass": "fast"},
    "httpSource": {"enabled": True},
    "console": {"enabled": True, "tokenSecret": SECRET, "hosts": ["ops.example.com"], "readOnly": True},
    "planHook": {"enabled": True},
    "keda": {"enabled": True, "consumerGroups": ["orders.enrich"], "authenticationRef": "kafka"},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "env": [{"name": "OTEL_SERVICE_NAME", "value": "shop"}],
    "envFrom": [{"secretRef": {"name": "shop"}}],
    "volumes": [{"name": "code", "configMap": {"name": "code"}}],
    "volumeMounts": [{"name": "code", "mountPath": "/code"}],
    "podLabels": {"team": "shop"},
    "podAnnotations": {"note": "a: b"},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "serviceAccountName": "shop",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    etcd = Etcd(tmp_path_factory.mktemp("etcd"))
    made = ApiServer(tmp_path_factory.mktemp("apiserver"), etcd)
    try:
        etcd.start()
        made.start()
        yield made
    finally:
        made.kill()
        etcd.kill()


@pytest.fixture
def namespace(server, unique):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    server.api.post(
        "/api/v1/namespaces", json={"metadata": {"name": unique, "labels": labels}}
    ).raise_for_status()
    return unique


def define(server, group, version, kind):
    """Stands in for an operator's own definition, so it takes any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    server.api.post(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition
    ).raise_for_status()
    wait_until(lambda: server.api.get(f"/apis/{group}/{version}").is_success)


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_lint_finds_nothing(values):
    helm("lint", "--strict", CHART, values=values)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replica": 3}, "replica"),
        ({"nodes": ["a.b"]}, "nodes"),
        ({"kafka": {"brokers": ""}}, "brokers"),
        ({"kafka": {"config": {"sasl.password": "x"}}}, "sasl.password"),
        ({"redis": {"url": "redis://:x@redis"}}, "url"),
        ({"redis": {"url": "redis+sentinel://a,b/main?sentinel_password=x"}}, "url"),
        ({"keda": {"metadata": {"consumerGroup": "x"}}}, "consumerGroup"),
        ({"keda": {"metadata": {"password": "x"}}}, "password"),
        ({"console": {"enabled": True}}, "tokenSecret"),
        ({"keda": {"enabled": True}}, "consumerGroups"),
        ({"httpSource": {"enabled": True, "port": 8080}}, "must differ"),
    ],
)
def test_values_that_cannot_work_are_refused(values, named):
    assert named in helm("template", "shop", CHART, values=values, status=1)


def test_kubernetes_waits_longer_than_the_worker_and_keda_owns_the_replicas():
    spec = render(EVERYTHING)["StatefulSet", "shop"]["spec"]
    pod = spec["template"]["spec"]
    assert "--grace=55" in pod["containers"][0]["args"]
    assert pod["terminationGracePeriodSeconds"] == 65  # The stacks of a hung worker come at 60 s.
    assert "replicas" not in spec


def test_each_trigger_gets_the_given_metadata_as_text_over_the_charts_own():
    metadata = {"awsRegion": "eu-north-1", "activationLagThreshold": 1_000_000, "excludePersistentLag": False}
    login = {"authenticationRef": "msk", "authenticationKind": "ClusterTriggerAuthentication"}
    keda = {"enabled": True, "consumerGroups": ["shop.a", "shop.b"], "metadata": metadata, **login}
    expected = {
        "bootstrapServers": "kafka:9092",
        "lagThreshold": "1000",
        "offsetResetPolicy": "earliest",
        "awsRegion": "eu-north-1",
        "activationLagThreshold": "1000000",
        "excludePersistentLag": "false",
    }
    triggers = render({"keda": keda})["ScaledObject", "shop"]["spec"]["triggers"]
    assert [each["metadata"] for each in triggers] == [
        expected | {"consumerGroup": f"shop.{n}"} for n in "ab"
    ]
    assert triggers[0]["authenticationRef"] == {"name": "msk", "kind": "ClusterTriggerAuthentication"}
    (usual,) = render(EVERYTHING)["ScaledObject", "shop"]["spec"]["triggers"]
    assert usual["metadata"]["excludePersistentLag"] == "true"


def test_a_sentinel_url_reaches_the_pod():
    url = "rediss+sentinel://a:26379,b/main/1"
    pod = render({"redis": {"url": url}})["StatefulSet", "shop"]["spec"]["template"]["spec"]
    assert {"name": "STREAMPROC_REDIS_URL", "value": url} in pod["containers"][0]["env"]


def test_the_api_server_accepts_an_install_an_upgrade_and_a_rollback(server, namespace):
    release = "a.very-long-name-" + "x" * 36
    where = {"kubeconfig": server.kubeconfig}
    helm("install", release, CHART, "-n", namespace, **where)
    helm("upgrade", release, CHART, "-n", namespace, values={"image": {"tag": "2"}, "replicas": 5}, **where)

    def workers():
        (found,) = server.api.get(f"/apis/apps/v1/namespaces/{namespace}/statefulsets").json()["items"]
        return found["spec"]["replicas"], found["spec"]["template"]["spec"]["containers"][0]["image"]

    assert workers() == (5, "streamproc:2")
    helm("rollback", release, "-n", namespace, **where)
    assert workers() == (2, "streamproc:0.1.0")


def test_with_everything_on_each_pod_meets_the_restricted_standard(server, namespace):
    define(server, "keda.sh", "v1alpha1", "ScaledObject")
    define(server, "monitoring.coreos.com", "v1", "ServiceMonitor")
    where = {"kubeconfig": server.kubeconfig}
    helm("install", "shop", CHART, "-n", namespace, values=EVERYTHING, **where)
    helm("upgrade", "shop", CHART, "-n", namespace, "--no-hooks", values=EVERYTHING | {"grace": 9}, **where)

    objects, strict = render(EVERYTHING), {"fieldValidation": "Strict"}
    job = server.api.post(
        f"/apis/batch/v1/namespaces/{namespace}/jobs", json=objects["Job", "shop-plan"], params=strict
    )
    assert job.is_success, job.text
    for key in [("StatefulSet", "shop"), ("Deployment", "shop-console"), ("Job", "shop-plan")]:
        pod = objects[key]["spec"]["template"]
        pod["metadata"]["name"] = key[1]
        pod["spec"]["volumes"] += [  # As the StatefulSet's controller would.
            {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "claim"}}
            for claim in objects[key]["spec"].get("volumeClaimTemplates", ())
        ]
        answer = server.api.post(f"/api/v1/namespaces/{namespace}/pods", json=pod, params=strict)
        assert answer.is_success, answer.text
        assert answer.json()["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
