"""Every view of every page draws without an error, a warning in the log or an outside request."""

import pytest

from tests.support import ROOT, running_app, settle

pytestmark = pytest.mark.slow
PAGES = sorted(path.stem for path in (ROOT / "pages").glob("*.py"))
ROUTES = {"overview": "", "inspect_server": "inspect"}


def test_every_view(page, capfd):
    script_errors = []
    page.on("pageerror", script_errors.append)
    views_seen = 0
    with running_app() as url:
        for name in PAGES:
            page.goto(f"{url}/{ROUTES.get(name, name)}")
            page.get_by_test_id("stMainBlockContainer").locator(
                "h1, h3, p:visible"
            ).first.wait_for()
            settle(page)
            if name == "overview":
                assert page.get_by_role("rowheader").count() == 4
            views = page.get_by_test_id("stButtonGroup").first.get_by_role("radio")
            for index in range(views.count()):
                views.nth(index).click()
                settle(page)
                assert page.get_by_test_id("stAlertContentError").all_inner_texts() == []
                views_seen += 1
    assert views_seen >= 25
    assert script_errors == []
    log = "".join(capfd.readouterr())
    assert not any(word in log.lower() for word in ("traceback", "deprecat", "warning")), log
