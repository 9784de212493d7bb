"""A real console process, on a free loopback port."""

import html
import re

import httpx

from tests.support.waiting import wait_until

TOKEN = "a-token-for-these-tests"


def serve(site, *arguments, port=0, **options):
    """Returns a client for it. `arguments` say which topology."""
    process = site.spawn("console", *arguments, "--http", port, **options)
    process.wait_for_log("is at http://")
    url = wait_until(lambda: re.search(r"(http://\S+)/\n", process.stderr))[1]
    client = httpx.Client(base_url=url, timeout=60, trust_env=False)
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
