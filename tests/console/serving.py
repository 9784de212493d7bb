"""A real console process, on a free loopback port."""

import html
import re
import ssl

import httpx

from tests.support.waiting import wait_until

TOKEN = "a-token-for-these-tests"
_NO_AUTHORITIES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Or each client would load them all.


def serve(site, *arguments, **options):
    """Returns a client for it. `arguments` say which topology."""
    return client_of(launch(site, *arguments, **options))


def launch(site, *arguments, port=0, **options):
    """It does not wait, so that other things can start meanwhile."""
    return site.spawn("console", *arguments, "--http", port, **options)


def client_of(process):
    process.wait_for_log("is at http://")
    url = wait_until(lambda: re.search(r"(http://\S+)/\n", process.stderr))[1]
    client = httpx.Client(base_url=url, timeout=60, trust_env=False, verify=_NO_AUTHORITIES)
    client.process = process
    return client


def hidden_fields(page, action):
    """Of the page's first form with this action."""
    form = page.text.partition(f'action="{action}"')[2].partition("</form>")[0]
    return {
        name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="(.*?)"', form)
    }


def form_token(page):
    return re.search(r'name="csrf" value="(\w+)"', page.text)[1]
