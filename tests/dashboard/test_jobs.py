"""The jobs' pages, in Chromium, against a real server and worker."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard import records
from tests.dashboard.test_sessions import CONFIG, MARKUP, assert_fits_a_phone, downloaded, fact


def submit(page, method, **params):
    """Fill in the form, run, and return the server's answer."""
    page.get_by_label("Method", exact=True).select_option(method)
    for name, text in params.items():
        page.locator(f'[name="{name}"]').first.fill(text)
    with page.expect_response(lambda answer: answer.url.endswith("/v1/jobs")) as answered:
        page.get_by_role("button", name="Run").click()
    return answered.value


def drop(page, name, text):
    script = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        document.querySelector(".drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""
    page.wait_for_selector(".drop")
    page.evaluate(script, [name, text])


def test_from_a_dropped_file_to_a_comparison(page, server, client):
    lag = records.lag()
    rows = "".join(f"{u};{y};7\n" for u, y in np.c_[lag["u"], lag["y"]])
    page.goto(f"{server.url}/#/jobs")
    drop(page, f"{MARKUP}.csv", f"drive;{MARKUP};spare\n{rows}")
    page.get_by_label("Role of drive").select_option("input")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("at least one column as an output")
    page.get_by_label(f"Role of {MARKUP}").select_option("output")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_role("alert")).to_contain_text("sample time")
    page.get_by_label("Sample time").fill("0.1")
    assert_fits_a_phone(page)

    first, second = submit(page, "auto").json(), submit(page, "subspace", order="1").json()
    assert first["dataset"] == second["dataset"] and second["params"] == {"order": 1}
    dataset = client.dataset(first["dataset"])
    assert (dataset.dt, dataset.inputs, dataset.outputs) == (0.1, ["drive"], [MARKUP])
    for job in first, second:
        page.locator(f'tr[data-id="{job["id"]}"] input').check()
    page.get_by_role("button", name="Compare ticked").click()

    expect(page.locator(".comparison tr", has_text="Order").first).to_have_text("Order11")
    expect(page.locator(".bode .legend")).to_have_text("subspaceauto")
    expect(page.locator(".pole")).to_have_count(2)
    page.get_by_role("link", name="auto").click()
    assert float(fact(page, "Fit").inner_text().split()[0]) > 95
    assert '"poles"' in downloaded(page, "Download result")
    assert page.locator("main img").count() == 0


def test_a_column_can_be_marked_as_the_time(page, server, client):
    page.goto(f"{server.url}/#/jobs")
    drop(page, "log.csv", "when,a,b\n" + "".join(f"{k / 4},{k % 3},{k % 7}\n" for k in range(50)))
    for name, role in {"when": "time", "a": "input", "b": "output"}.items():
        page.get_by_label(f"Role of {name}").select_option(role)
    assert client.dataset(submit(page, "frequency_response").json()["dataset"]).dt == 0.25


def test_a_bad_file_and_a_bad_parameter_are_explained(page, server, client):
    page.goto(f"{server.url}/#/jobs?dataset={client.upload(**records.lag()).id}")
    assert submit(page, "pem", order="two").status == 422
    expect(page.get_by_role("alert")).to_contain_text("order")
    page.get_by_label("Data", exact=True).select_option("file:")
    page.locator("input[type=file]").set_input_files({"name": "log.npy", "mimeType": "", "buffer": b"a,b\n"})
    expect(page.get_by_role("alert").first).to_contain_text(re.compile("NumPy|npy"))


def test_the_form_of_every_method_holds_all_its_parameters(page, server, client):
    session = client.create_session(CONFIG)
    page.route("**/v1/jobs", lambda route: route.fulfill(status=202, json={}))
    page.goto(f"{server.url}/#/jobs?session={session.id}")
    for method in client.methods():
        page.get_by_label("Method", exact=True).select_option(method.name)
        shown = page.locator("form .field > span, form legend").all_inner_texts()
        assert set(method.params["properties"]) <= set(shown)

    def sent(method, **params):
        return submit(page, method, **params).request.post_data_json["params"]

    assert sent("pem") == {}
    assert sent("pem", delay="3", band_hz=".5, 2") == {"delay": [3], "band_hz": [0.5, 2]}
    assert sent("state_ls", B="0; null", A="[[1]]") == {"B": [[0], [None]], "A": [[1]]}
    assert sent("lspi", Q="1 0; 0 1", R="2", noise_bound="1e-3, 2") == {
        "Q": [[1, 0], [0, 1]],
        "R": 2,
        "noise_bound": [0.001, 2],
    }
    # A designed input keeps the session's limits unless the user changes them.
    design = sent("design")
    assert design["inputs"] == [
        {"name": "=1+1", "min": -1, "max": 1, "rest": 0, "center": 0, "max_step": 0.5}
    ]
    assert design["outputs"][0]["max"] == 50


def test_a_job_is_cancelled_and_deleted(page, server, client):
    # Minutes of work, so it cannot end before the click.
    job = client.submit(
        "atomic",
        dataset=client.upload(*np.random.default_rng(0).normal(size=(2, 100_000, 4))),
        algorithm="printed",
        steps=5000,
        tau=1,
    )
    try:
        page.goto(f"{server.url}/#/jobs/{job.id}")
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("h1 .badge")).to_have_text("cancelled")
    finally:
        job.cancel()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    assert job.id not in {each.id for each in client.jobs()}


def test_a_failed_job_gives_its_reason(page, server, client):
    job = client.submit("pem", dataset=client.upload(np.zeros(200), np.zeros(200)))
    page.goto(f"{server.url}/#/jobs/{job.id}")
    expect(page.locator("h1 .badge")).to_have_text("failed")
    expect(page.locator(".failure")).to_have_text(job.refresh().error["detail"])


KINDS = {
    "linear": ("state_ls", "states", {}, r"Order 2, from 300 samples"),
    "interpolation": ("interpolation", "lag", {"lags": 8}, r"Prior"),
    "spectrum": ("frequency_response", "lag", {}, r"Coherence"),
    "design": ("design", "lag", {"samples": 40}, r"4 s of rig time"),
    "graph": ("graph", "chain", {"lags": 2}, r"outlet\s+tank \("),
    "switched": ("gpca", "switching", {"modes": 2, "na": 1, "nb": 1}, r"mode 0 \(5\d.*-0\.[45]"),
    "controller": ("robust_lqr", "states", {}, r"It holds provided that"),
    "density_control": ("density_control", "cubic", {"degree": 3, "input_degree": 0}, r"y0\^3"),
    "edmd": ("edmd", "lag", {"dictionary": "linear", "delays": 1}, r"Eigenvalue[^.]*0\.(899|900|9\s)"),
    "koopman_convex": (
        "koopman_convex",
        "ringing",
        {"max_order": 2, "delays": 2, "degree": 1},
        r"provisional",
    ),
}


def test_each_kind_of_result_is_shown_and_compared(page, server, client):
    jobs = [
        client.submit(method, dataset=client.upload(**getattr(records, record)()), **params)
        for method, record, params, _ in KINDS.values()
    ]
    for job, (kind, (method, *_, shown)) in zip(jobs, KINDS.items(), strict=True):
        assert job.wait().kind == kind
        page.goto(f"{server.url}/#/jobs/{job.id}")
        expect(page.locator("h1")).to_contain_text(method)
        for folded in page.locator("details.card > summary").all():
            folded.click()
        expect(page.locator(".tree p").first).to_contain_text(kind)
        text = page.locator("main").inner_text()
        assert re.search(shown, text), text
        assert not re.search(r"undefined|NaN|\[object", text)
        if kind == "design":
            header, *rows = downloaded(page, "Download CSV").splitlines()
            assert header == '"seq","time","\'=drive"'
            assert np.loadtxt(rows, delimiter=",")[:, 2] == pytest.approx(job.result.u[:, 0])
    page.goto(f"{server.url}/#/compare?" + "&".join(f"job={job.id}" for job in jobs))
    expect(page.locator(".comparison a.name")).to_have_count(len(jobs))
    assert_fits_a_phone(page)


def test_no_kind_of_result_is_left_out():
    from excite_solvers.registry import all_methods
    from excite_solvers.results import Result

    all_methods()
    kinds = [Result]
    for kind in kinds:
        kinds.extend(each for each in kind.__subclasses__() if each.__module__.startswith("excite"))
    fields = (kind.model_fields["kind"] for kind in kinds)
    assert {field.default for field in fields if not field.is_required()} == set(KINDS)
