"""The sessions' pages, in Chromium, against a real server."""

import csv
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
CONFIG = {
    "name": f"{MARKUP} rig",
    "dt": 0.1,
    "inputs": [{"name": "=1+1", "unit": "<b>V</b>", "min": -1, "max": 1, "max_step": 0.5}],
    "outputs": [{"name": MARKUP, "min": -50, "max": 50}],
    "stop": {"accuracy": 0.0001},
}


class Lag:
    def __init__(self, client, ticks=0, **settings):
        self.session, self.x, self.rng = (
            client.create_session(CONFIG | settings),
            0.0,
            np.random.default_rng(0),
        )
        self.run(ticks)

    def run(self, ticks):
        for _ in range(ticks):
            self.x = 0.9 * self.x + 0.1 * self.session.step([self.x + self.rng.normal(0, 0.4)])[0]


def fact(page, name):
    return page.locator(".facts > div").filter(has=page.get_by_text(name, exact=True)).locator("dd").first


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path().read_text("utf-8")


def pixels(chart, red, green, blue, alpha=(200, 255)):
    """How many of a chart's pixels have about this colour."""
    script = """(canvas, [colour, alpha]) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        let found = 0;
        for (let at = 0; at < data.length; at += 4)
            found += colour.every((part, i) => Math.abs(data[at + i] - part) < 12)
                && data[at + 3] >= alpha[0] && data[at + 3] <= alpha[1];
        return found;
    }"""
    return chart.locator("canvas").evaluate(script, [[red, green, blue], alpha])


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_list_follows_a_rig_and_keeps_its_name_as_text(page, server, client):
    page.goto(server.url)
    rig = Lag(client)
    row = page.locator(f'tr[data-id="{rig.session.id}"]')
    expect(row).to_contain_text(
        re.compile(f"{re.escape(MARKUP)} rig.*running.*insufficient.*goal 0.01.*never")
    )
    rig.run(30)
    expect(row.locator('[data-label="Samples"]')).to_have_text("30")
    expect(row).not_to_contain_text("never")
    assert page.locator("main img").count() == 0
    assert_fits_a_phone(page)
    row.get_by_role("link").click()
    expect(page.locator("h1 .name")).to_have_text(f"{MARKUP} rig")


def test_a_session_from_its_first_sample_to_its_deletion(page, server, client):
    rig = Lag(client)
    page.goto(f"{server.url}/#/sessions/{rig.session.id}")
    expect(fact(page, "Samples")).to_have_text("0")
    expect(page.get_by_text("Fitting a model")).to_have_count(0)
    expect(page.locator(".bode")).to_be_hidden()

    rig.run(400)
    expect(fact(page, "Samples")).to_have_text("400")
    expect(page.get_by_text("Order 1, from 400 samples")).to_be_visible()
    assert float(page.locator(".poles tbody td").first.inner_text()) == pytest.approx(0.9, abs=0.05)
    expect(page.locator("figcaption").first).to_contain_text("=1+1 (<b>V</b>) input, limits -1 to 1")
    assert page.locator("main img").count() == 0
    gain, output = (page.locator("figure", has_text=text) for text in ("Gain (dB)", "limits -50 to 50"))
    assert pixels(output, 0xC2, 0x2A, 0x2A, alpha=(60, 255)) > 200  # The limits, far outside the data.
    assert pixels(gain, 0x1F, 0x62, 0xC9, alpha=(46, 50)) > 200  # The band.
    expect(page.locator("figure", has_text="goal dashed").locator("canvas")).to_be_visible()

    # What the plot reads out is the plant's response, 0.1 / (z - 0.9).
    for _ in range(20):  # A live update can move the plot from under the pointer.
        gain.locator(".u-over").hover()
        if "Hz" in (readout := gain.locator(".readout").inner_text()):
            break
        page.wait_for_timeout(100)
    decibels, lower, upper, hz = map(float, re.findall(r"-?[\d.]+(?:e-\d+)?", readout))
    assert decibels == pytest.approx(20 * np.log10(abs(0.1 / (np.exp(0.2j * np.pi * hz) - 0.9))), abs=2)
    assert lower < decibels < upper

    header, *rows = csv.reader(downloaded(page, "Download log").splitlines())
    assert (header[2:], len(rows)) == (["'=1+1", MARKUP], 400)
    assert json.loads(downloaded(page, "Download model"))["samples"] == 400

    assert_fits_a_phone(page)
    page.mouse.wheel(0, 5000)
    stop = page.get_by_role("button", name="Stop")
    expect(stop).to_be_in_viewport()
    stop.click()
    expect(page.locator(".reason")).to_contain_text("stopped on request")
    rig.run(3)
    assert rig.session.done
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("h1")).to_have_text("Sessions")
    assert rig.session.id not in {session.id for session in client.sessions()}

    assert all("last=" in url or "csv" in url for url in page.asked if "/samples" in url)


def test_an_abort_is_explained(page, server, client):
    session = client.create_session(CONFIG)
    session.step([70.0])
    page.goto(f"{server.url}/#/sessions/{session.id}")
    expect(page.locator(".reason.aborted")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Download model").click()
    expect(page.locator(".toast")).to_contain_text("Download model failed")


def test_an_unknown_session_says_so(page, server):
    page.goto(f"{server.url}/#/sessions/nonesuch")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()


def test_a_page_that_has_lost_its_server_says_so_and_recovers(page, server, client):
    rig = Lag(client, 5)
    page.goto(f"{server.url}/#/sessions/{rig.session.id}")
    expect(fact(page, "Samples")).to_have_text("5")
    page.context.set_offline(True)
    expect(page.locator("#trouble")).to_contain_text("The server does not answer. Last updated")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".toast")).to_contain_text("Stop failed")
    rig.run(5)
    page.context.set_offline(False)
    expect(fact(page, "Samples")).to_have_text("10")
    expect(page.locator("#trouble")).to_be_hidden()


def test_the_read_only_token_watches_and_the_full_one_stops(page, guarded_server):
    def sign_in(secret):
        page.get_by_label("Token").fill(secret)
        page.get_by_role("button", name="Sign in").click()

    with guarded_server.client() as client:
        rig = Lag(client, 20)
        page.goto(f"{guarded_server.url}/#/sessions/{rig.session.id}")
        sign_in("wrong")
        expect(page.get_by_text("refused that token")).to_be_visible()
        sign_in("read-secret")
        expect(page.get_by_role("button", name="Stop")).to_be_disabled()
        assert len(downloaded(page, "Download log").splitlines()) == 21

        page.goto(f"{guarded_server.url}/#token=full-secret")
        page.locator(f'tr[data-id="{rig.session.id}"] a').click()
        page.get_by_role("button", name="Stop").click()
        expect(page.locator(".reason")).to_contain_text("stopped on request")
    assert not any("secret" in url.partition("#")[0] for url in page.asked)


def test_the_api_reference_works_offline(page, server):
    response = page.goto(f"{server.url}/docs")
    assert "default-src 'none'" in response.headers["content-security-policy"]
    page.locator(".opblock-post", has_text="/steps").click()
    expect(page.get_by_role("button", name="Try it out")).to_be_visible()
