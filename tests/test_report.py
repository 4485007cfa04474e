import base64
import json
import re
import shutil
import warnings
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest

import neurojax as nj
from neurojax.bases import BSpline, CyclicSpline, Lags
from neurojax.report import evidence, overview

MARKUP = "</script><script>window.injected = 1</script><!-- \"'&$data"
DT, SECONDS = 0.002, 100


def contents(path):
    """The page's data, with its arrays unpacked."""

    def unpack(item):
        if "base64" not in item:
            return item
        return np.frombuffer(base64.b64decode(item["base64"]), "<f4").reshape(item["shape"])

    text = re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"), re.S)[1]
    data = json.loads(text, object_hook=unpack)
    return data | {"panels": {panel["title"]: panel for panel in data["panels"]}}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A neuron with each fault, and two with none."""
    rng = np.random.default_rng(0)

    def poisson(rate, start=0, stop=SECONDS):
        return rng.uniform(start, stop, round(rate * (stop - start)))

    leader, twin, early = poisson(20), poisson(10), poisson(8, 0, 80)
    spikes = {
        "leader": leader,
        MARKUP: np.r_[poisson(15), leader[:400] + rng.uniform(DT, 4 * DT, 400)],
        "clock": np.cumsum(rng.gamma(30, 0.1 / 30, 990)),
        "twin": twin,
        "copy": np.r_[twin[:500] + 1e-4, poisson(5)],
        "fading": np.r_[poisson(20, 0, 80), poisson(4, 80)],
        "changed": np.r_[early, early + DT, poisson(16, 80)],
        "one": [5.0],
        "silent": [],
    }
    rec = nj.Recording.from_spikes(spikes, dt=DT, epochs=[(0, SECONDS)])
    metadata = {MARKUP: np.array(["a", MARKUP, *"bcdefgh"]), "verdict": np.arange(9.0)}
    train, test = replace(rec, metadata=metadata).split(0.8)
    weak = nj.Ridge(1.0)
    with pytest.warns(nj.NeurojaxWarning, match="silent"):
        fit = nj.fit(
            nj.GLM(nj.History(Lags(4), penalty=weak) + nj.Coupling(Lags(4), penalty=weak)), train
        )
    path = tmp_path_factory.mktemp("report") / "page.html"
    return fit, test, path, nj.write_report(fit, test, path, title=MARKUP)


def test_each_fault_is_found_and_sound_neurons_pass(written):
    *_, path, table = written
    verdicts, findings = (
        dict(zip(table["unit"], table[name], strict=True)) for name in ("verdict", "findings")
    )
    assert verdicts["leader"] == verdicts[MARKUP] == "good"
    assert findings["clock"] == "Spike timing not captured"
    assert findings["twin"] == findings["copy"] == "Duplicated spikes"
    assert "Rate changes" in findings["fading"]
    assert "Worse than a constant" in findings["changed"]
    assert (verdicts["one"], verdicts["silent"]) == ("too few spikes", "not fitted")
    details = {finding["title"]: finding["details"] for finding in contents(path)["findings"]}
    assert details["Duplicated spikes"]["3"] == "It shares spikes with copy."
    assert table["unit_verdict"].tolist() == list(range(9))


def test_the_plots_hold_the_fits_own_numbers(written):
    fit, test, path, table = written
    panels, close = contents(path)["panels"], {"rtol": 1e-5, "atol": 1e-6}
    np.testing.assert_array_equal(table["held_out_bits_per_spike"], fit.score(test))
    band = nj.band(fit, "history")
    for name in ("values", "lower", "upper"):
        np.testing.assert_allclose(panels["History"][name][:, 0], getattr(band, name), **close)
    inputs = panels["Strongest inputs"]
    assert inputs["which"][1, 0] == 0
    assert inputs["notes"][1].endswith("leader.")
    np.testing.assert_allclose(inputs["values"][1, 0], fit.filter("coupling")[1][1, 0], **close)

    edges = np.linspace(0, SECONDS / DT, 121).round().astype(int)
    for series, read in enumerate([lambda rec: rec.responses, fit.predict]):
        sums = np.add.reduceat(np.r_[read(fit.recording), read(test)], edges[:-1]).T
        rates = panels["Rate through time"]["values"][:, series]
        np.testing.assert_allclose(rates, sums / np.diff(edges) / DT, **close)


def test_intervals_are_tallied_by_the_time_since_the_last_spike(written):
    fit, test, path, _ = written
    counts, means, last, sums = test.responses[:, 0], fit.predict(test)[:, 0], None, np.zeros(2)
    for now, (count, mean) in enumerate(zip(counts, means, strict=True)):
        if last is not None and now - last == 2:
            sums += count, mean
        last = now if count else last
    shown = contents(path)["panels"]["Intervals"]["values"][0, :, 1]
    np.testing.assert_allclose(shown * np.log10(2.5 / 1.5), sums, 1e-5)


def test_a_wide_model_takes_no_hessian_and_says_so(written, tmp_path, monkeypatch):
    fit, test, *_ = written
    monkeypatch.setattr(evidence, "_WIDEST", 10)
    monkeypatch.setattr(overview, "_CELLS", 4)
    monkeypatch.delattr(nj.Fit, "posteriors")
    nj.write_report(fit, test, tmp_path / "wide.html")
    data = contents(tmp_path / "wide.html")
    assert data["panels"]["History"]["lower"] is None
    assert "none are shown" in data["remarks"][-1]
    blocks = data["matrices"][0]["values"]
    assert blocks.shape == (3, 3)
    assert blocks[0, 0] == pytest.approx(np.abs(fit.params["coupling"][:3, :3]).max())


def test_another_recording_is_refused_and_nothing_is_left(written, tmp_path):
    with pytest.raises(ValueError, match="same units"):
        nj.write_report(written[0], written[1].select(["leader"]), tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def visit(browser):
    """Opens a file. It must raise no error, and ask for nothing else."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", faults.append)
    page.on("console", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request))
    yield lambda path: page.goto(path.as_uri()) and page
    page.close()
    assert not faults


def test_the_page_draws_sorts_and_searches_in_a_browser(written, visit):
    fit, _, path, table = written
    page = visit(path)
    units, heading = page.locator("#rows td:first-child"), page.locator("#facts h3 span").first
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")
    assert page.text_content("h1") == MARKUP
    assert units.all_text_contents() == fit.unit_ids
    assert page.locator("#population circle").count() == 3 * 7
    assert page.locator("#population image").count() == 1
    assert page.locator("#panels figure").count() == 5
    for figure in page.locator("#panels figure").all():
        assert figure.locator("path.line").first.bounding_box()["width"] > 100

    page.click("th:has-text('rate') button")
    assert units.all_text_contents() == list(table["unit"][np.argsort(table["rate_hz"])])
    page.click("#rows tr:first-child")
    for _ in range(8):
        page.press("#scroller", "ArrowDown")
    assert heading.text_content() == f"Unit {units.last.text_content()}"
    page.fill("#search", "<SCRIPT>")
    assert units.all_text_contents() == [MARKUP]
    page.click("#panels .legend button:has-text('leader')")
    assert heading.text_content() == "Unit leader"
    page.click("#findings h3:has-text('Duplicated') button")
    assert sorted(units.all_text_contents()) == ["copy", "twin"]
    page.set_viewport_size({"width": 380, "height": 800})
    page.wait_for_timeout(200)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.evaluate("window.injected") is None


def _many_terms():
    return nj.GLM(
        nj.Smooth(("x", "y"), BSpline(4))
        + nj.Smooth("angle", CyclicSpline(5), by="side")
        + nj.Filter("channels", Lags(2), lead=0.01)
        + nj.Linear("channels", name="now", by="x")
        + nj.Linear("side")
        + nj.Peristimulus(BSpline(4))
        + nj.Coupling(Lags(2), by="side")
        + nj.Offset("y")
    )


def _module():
    return nj.GLM(nj.Custom("x", eqx.nn.Linear("scalar", "scalar", key=jax.random.key(0))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options", "n_panels", "finding"),
    [
        (_many_terms, {}, 10, "Infinite weights"),
        (_module, {"max_passes": 1}, 4, "Did not converge"),
        (lambda: nj.GLM(nj.Linear("x"), nj.Gaussian()), {}, 2, "Silent"),
        (lambda: nj.GLM(family=nj.Renewal("gamma")), {}, 3, "Too few spikes"),
        (lambda: nj.GLM(family=nj.NegativeBinomial()), {"targets": [0]}, 3, "Not a target"),
    ],
    ids=["terms", "module", "gaussian", "renewal", "targets"],
)
def test_every_kind_of_fit_is_drawn(model, options, n_panels, finding, visit, tmp_path):
    rng, times = np.random.default_rng(1), np.arange(0.005, 40, 0.01)
    shapes = {"x": (), "y": (), "angle": (), "channels": (10,)}
    signals = {name: (times, rng.random((len(times), *shape))) for name, shape in shapes.items()}
    rec = nj.Recording.from_spikes(
        [rng.uniform(0, 40, 600), rng.uniform(0, 40, 400), [1.0], []],
        dt=0.01,
        epochs=np.c_[0:40:4, 4:44:4],
        signals=signals | {"side": ["left", MARKUP] * 5},
    )
    with warnings.catch_warnings(action="ignore", category=nj.NeurojaxWarning):
        fit = nj.fit(model(), rec, **options)
    nj.write_report(fit, None, tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator("#panels figure").count() == n_panels
    assert finding in page.text_content("#findings")
    assert "No data were held out" in page.text_content("#remarks")
    for row in page.locator("#rows tr").all():
        row.click()
