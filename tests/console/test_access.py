import pytest

from streamproc import DefinitionError
from streamproc.console.access import SESSION_SECONDS, Access
from streamproc.console.sessions import Sessions
from tests.console.serving import TOKEN, client_of, form_token, launch
from tests.ops.shop import Shop
from tests.support.workers import Site


@pytest.mark.parametrize(
    ("address", "options", "said"),
    [
        ("0.0.0.0:80", {}, "STREAMPROC_CONSOLE_TOKEN"),
        (":80", {}, "STREAMPROC_CONSOLE_TOKEN"),
        ("[::]:80", {}, "STREAMPROC_CONSOLE_TOKEN"),
        ("80", {"hosts": ["ops.example"]}, "STREAMPROC_CONSOLE_TOKEN"),
        ("80", {"token": "short"}, "at least 16"),
        ("80", {"token": TOKEN, "hosts": ["https://ops.example"]}, "--allow-host takes a name"),
        ("eighty", {}, "--http takes"),
    ],
)
def test_an_unsafe_or_wrong_setting_is_refused(address, options, said):
    with pytest.raises(DefinitionError, match=said):
        Access(address, **options)


def test_only_its_own_names_are_answered():
    local, shared = Access("80"), Access(":80", token=TOKEN, hosts=["ops.example"])
    assert local.host == "127.0.0.1"
    assert all(local.knows_host(each) for each in ("localhost:80", "127.0.0.1", "[::1]:80", "LOCALHOST."))
    assert all(shared.knows_host(each) for each in ("ops.example:443", "192.0.2.1:80"))
    for other in ("", "other.example", "localhost.other.example", "127.0.0.1.example", "localhost@a.example"):
        assert not local.knows_host(other)
        assert not shared.knows_host(other)


def test_a_session_ends_with_its_time_or_the_token_and_cannot_be_edited():
    access = Access("80", token=TOKEN)
    session = access.session("on|call", 0)
    assert Access("80", token=TOKEN).name_in_session(session, 1) == "on|call"
    assert access.name_in_session(session, SESSION_SECONDS) is None
    assert access.name_in_session(session.replace("on", "no", 1), 1) is None
    assert Access("80", token=TOKEN[::-1]).name_in_session(session, 1) is None


def test_without_a_folder_to_write_to_a_session_lasts_until_sign_out_or_a_restart(tmp_path):
    (blocked := tmp_path / "a file").touch()
    sessions = Sessions(blocked)
    for each in ("kept", "ended"):
        sessions.begin(each)
    sessions.end("ended")
    assert [sessions.is_open("kept"), sessions.is_open("ended")] == [True, False]
    assert not Sessions(blocked).is_open("kept")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("guarded"), "shop") as site:
        shop = Shop(site)
        shop.fail("Declined")
        shop.plain = launch(site, "--topology", "shop")
        shop.with_token = launch(site, "--topology", "shop", env={"STREAMPROC_CONSOLE_TOKEN": TOKEN})
        shop.read_only = launch(site, "--topology", "shop", "--read-only")
        yield shop


def assert_untouched(shop):
    assert shop.statuses() == ["waiting"]
    assert [row["blocked"] for row in shop.do("status", "--json").rows] == [None, None]


def test_a_change_needs_a_post_from_the_consoles_own_page(shop):
    with client_of(shop.plain) as console:
        page = console.get("/")
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        good, elsewhere = {"csrf": form_token(page)}, {"Origin": "http://other.example"}
        answers = [
            console.get("/pause"),
            console.post("/pause"),
            console.post("/pause", data={"csrf": "wröng"}),
            console.post("/pause", data=good, headers=elsewhere),
            console.post("/pause", data=good, headers={"Origin": "http://127.0.0.1:1"}),
            console.post("/api/pause", json={}, headers=elsewhere),
            console.post("/api/pause", content="{}", headers={"Content-Type": "text/plain"}),
            console.get("/api/letters", headers={"Host": "other.example"}),
        ]
        assert [each.status_code for each in answers] == [405, 403, 403, 403, 403, 403, 415, 421]
        assert_untouched(shop)
        for wanted, reached in [("/workers", "/workers?"), ("//other.example", "/?"), ("/\\a", "/?")]:
            assert (
                console.post("/resume", data=good | {"next": wanted}).headers["Location"].startswith(reached)
            )
        assert console.process.stop() == 0


def test_with_a_token_nothing_is_shown_before_signing_in(shop):
    with client_of(shop.with_token) as console:
        assert console.get("/healthz").status_code == 200
        assert console.get("/requests").headers["Location"] == "/login?next=/requests"
        assert "shop" not in console.get("/login").text
        assert console.get("/api/letters").status_code == 401
        assert console.post("/api/pause", json={}, headers={"Authorization": "Bearer no"}).status_code == 401
        assert console.post("/login", data={"name": "on-call", "token": "no"}).status_code == 401
        assert console.get("/api/letters", headers={"Authorization": f"Bearer {TOKEN}"}).json()["total"] == 1
        assert_untouched(shop)

        signed = console.post("/login", data={"name": "on-call", "token": TOKEN, "next": "/requests"})
        assert "HttpOnly" in signed.headers["Set-Cookie"]
        form = {"csrf": form_token(console.get(signed.headers["Location"]))}
        for path in ("/pause", "/resume"):
            assert console.post(path, data=form).status_code == 303
        assert console.get("/api/actions").json()["actions"][0]["by"] == "on-call (console, 127.0.0.1)"
        console.post("/logout", data=form)
        assert console.get("/api/letters").status_code == 401
        assert TOKEN not in console.process.stderr + str(signed.headers)


def test_a_read_only_console_has_no_buttons_and_refuses_every_change(shop):
    with client_of(shop.read_only) as console:
        for path in ("/", "/requests", "/requests/send-0-0"):
            page = console.get(path)
            assert page.status_code == 200
            assert not any(word in page.text for word in (">Retry", ">Pause", ">Cancel<", ">Hold open"))
        for path in ("/retry", "/cancel", "/pause", "/breakers/shop/open"):
            for answer in (console.post(path), console.post(f"/api{path}", json={"all": True})):
                assert answer.status_code == 403
                assert "console is read-only" in answer.text
    assert_untouched(shop)
