"""Ways to find things on a page."""


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tile(page, label):
    return page.locator("#tiles .tile", has_text=label).locator("strong")


def state(page, node):
    return page.locator(f"#node-{node} .badge")
