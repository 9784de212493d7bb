import re

import pytest

from tests.console.serving import form_token, serve
from tests.ops.shop import Shop
from tests.support.waiting import wait_until
from tests.support.workers import Site


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("untouched"), "shop") as site:
        Shop(site, lineage=1).fail("Declined", "KeyError", "Declined")
        with serve(site, "--topology", "shop") as console:
            yield console


def test_letters_are_paged_from_the_newest_filtered_and_grouped(untouched):
    def keys(**query):
        return [each["key"] for each in untouched.get("/api/letters", params=query).json()["letters"]]

    assert (keys(limit=2), keys(limit=2, page=2), keys(error="Declined")) == (["2", "1"], ["0"], ["2", "0"])
    assert [each["count"] for each in untouched.get("/api/groups").json()["groups"]] == [2, 1]
    assert untouched.get("/api/status").json()["nodes"][1]["requests"]["waiting_manual_retry"] == 3
    assert [node["name"] for node in untouched.get("/api/graph").json()["nodes"]] == ["check", "send"]


def test_a_letter_leads_to_its_bytes_and_its_lineage(untouched):
    letter = untouched.get("/api/letters/send-0-1").json()
    value = untouched.get("/api/letters/send-0-1/value")
    assert value.json() == letter["value"] == {"n": 1, "fail": "KeyError"}
    assert value.headers["Content-Disposition"].startswith("attachment")
    (path,) = untouched.get("/api/lineage", params={"id": letter["correlation_id"]}).json()["paths"]
    assert path["hops"][0]["children"][0]["node"] == "send"


@pytest.mark.parametrize(
    ("path", "body", "status", "said"),
    [
        ("/api/retry", {"all": True, "dry_run": True}, 200, '"matched":3'),
        ("/api/retry", {}, 400, "say which"),
        ("/api/retry", {"all": True, "eror": "KeyError"}, 400, "there is no field"),
        ("/api/cancel", {"all": True, "error": ""}, 400, "error: "),
        ("/api/cancel", {"all": True, "ids": []}, 400, "ids: "),
        ("/api/cancel", {"all": True, "node": "nope"}, 400, "has no node"),
        ("/api/cancel", {"ids": ["send-0-0", "send-0-9"]}, 404, "no dead letter"),
        ("/api/retry", {"ids": ["send-0-0"], "value": "{"}, 400, "not JSON"),
        ("/api/retry", {"all": True, "rate": -1}, 400, "the rate"),
        ("/api/retry", [], 400, "JSON object"),
        ("/api/retry", {"search": "x" * 5_000_000}, 413, "at most"),
        ("/api/pause", {"node": "nope"}, 400, "has no node"),
        ("/api/breakers/other/open", {}, 400, "has no breaker"),
        ("/api/jobs/nope/stop", {}, 404, "no such job"),
        ("/api/letters?status=lost", None, 400, "no status"),
        ("/api/letters?page=0", None, 400, "page: "),
        ("/api/letters?since=soon", None, 400, "neither an age"),
        ("/api/letters?error_type=Declined", None, 400, "no dead letter has the error type"),
        ("/api/cancel", {"key": "1", "since": 0, "dry_run": True}, 200, '"matched":1'),
        ("/api/cancel", {"all": True, "since": 1e300}, 400, "neither an age"),
        ("/api/retry", {"ids": ["send-0-0"], "value": "é!", "base64": True}, 400, "not base64"),
        ("/confirm/cancel?all=true&seen=other.1", None, 200, "pick them again"),
        ("/requests?" + "&".join(f"ticked=send-0-{n}" for n in range(1000)), None, 200, 'send-0-2" checked'),
        ("/api/nope", None, 404, "not found"),
        ("/requests?node=nope", None, 400, "has no node"),
        ("/requests?ids=nonsense", None, 400, "no dead letter"),
        ("/requests/send-0-9", None, 404, "no dead letter"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_dry_run_or_a_slip_says_so_and_changes_nothing(untouched, path, body, status, said):
    answer = untouched.get(path) if body is None else untouched.post(path, json=body)
    assert answer.status_code == status
    assert said in answer.text
    assert untouched.get("/api/letters").json()["total"] == 3
    assert untouched.get("/api/actions").json()["actions"] == []


def test_the_api_has_the_powers_of_the_pages_on_kafka_and_redis(site, redis_url):
    site.env["STREAMPROC_REDIS_URL"] = redis_url
    shop = Shop(site)
    shop.order(*({"n": n, "fail": "Declined"} for n in range(4)))
    shop.start()
    with serve(site, *shop.file) as console:
        console.headers["Streamproc-Operator"] = "on-call"

        def post(path, **body):
            return console.post(f"/api/{path}", json=body).raise_for_status().json()

        def blocked():
            return console.get("/api/status").json()["nodes"][1]["blocked"]

        wait_until(lambda: console.get("/api/letters").json()["total"] == 4, 60)
        (worker,) = wait_until(lambda: console.get("/api/workers").json()["workers"])
        assert worker["memory_bytes"] > 0 < worker["disk_free_bytes"]
        post(f"breakers/{site.name}/open")
        wait_until(lambda: "held open" in str(blocked()))
        assert console.get("/api/breakers").json()["breakers"][0]["forced"]
        post(f"breakers/{site.name}/close")
        post("pause", node="send")
        assert blocked() == "paused by on-call (console)"
        post("resume", node="send")

        assert post("cancel", search="order 0")["count"] == 1
        (second,) = console.get("/api/letters?search=order 1").json()["letters"]
        corrected = post("retry", ids=[second["id"]], value='{"n": 1}')
        wait_until(lambda: console.get(f"/api/letters/{second['id']}").json()["status"] == "finished")
        assert corrected["count"] == 1
        slow = post("retry", all=True, rate=0.001)
        wait_until(lambda: console.get(f"/api/jobs/{slow['job']}").json()["count"] == 1)
        assert (
            post(f"jobs/{slow['job']}/stop")["message"] == "retried 1 dead letter, and stopped with 1 to go"
        )
        done = [each["action"] for each in reversed(console.get("/api/actions").json()["actions"])]
        assert done == ["open", "close", "pause", "resume", "cancel", "retry", "retry", "stop"]


def test_a_confirmation_leaves_out_letters_that_came_after_it_was_shown(embedded_site):
    shop = Shop(embedded_site)
    shop.fail("Declined")
    with serve(shop.site, "--topology", shop.site.name) as console:
        asked = console.post("/cancel", data={"csrf": form_token(console.get("/")), "all": "true"})
        assert "Cancel 1 dead letter?" in asked.text
        shop.fail("Declined")
        assert shop.statuses() == ["waiting", "waiting"]
        console.post("/cancel", data=dict(re.findall(r'"hidden" name="(\w+)" value="(.*?)"', asked.text)))
        wait_until(lambda: shop.statuses() == ["cancelled", "waiting"])

        shop.params["node"] = "post"  # The console follows a deploy.
        shop.finish()
        wait_until(lambda: console.get("/api/letters/post-0-1").status_code == 200)
