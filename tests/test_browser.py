import pandas as pd
from lab import needs_browser, notebook_page, shoot
from playwright.sync_api import expect

import vex_nb as vx
from vex_nb.reporting.browser import PAGE


def cautious(prompt):
    return "[[Ambiguous]]" if prompt.count("\n- ") < 2 else "<b id=injected>$x$</b> [[Real]]"


def test_filters_select_the_right_rows():
    run = vx.evaluate(cautious, perturb="no-evidence")
    browser, rows = vx.browse(run), run.predictions
    browser.controls["Show"].value = "overturned"
    assert len(browser.found) == (rows.query("condition == 'clean'")["prediction"] == "real").sum()
    browser.controls["Show"].value, browser.controls["Slice"].value, browser.controls["Label"].value = (
        "wrong",
        "Offset -3",
        "inf",
    )
    assert browser.found.tolist() == rows.query("offset == -3 and prediction != gold_inf").index.tolist()
    browser.controls["Status"].value = "error"
    assert browser.count.value == "No rows match" and browser.detail.value == ""


def test_a_large_run_sends_one_page():
    run = vx.evaluate(cautious)
    many = pd.concat([run.predictions.assign(seed=seed) for seed in range(463)], ignore_index=True)
    browser = vx.browse(vx.Run(many, run.info, None, run.data))
    browser.forward.click()
    assert browser.count.value == "51-100 of 100,008" and len(browser.list.options) == PAGE


@needs_browser
def test_in_jupyterlab():
    vx.evaluate(cautious, out="outputs/claims")
    vx.evaluate("always-likely", task="vldbench-multimodal", out="outputs/articles")
    with notebook_page("import vex_nb as vx\nvx.browse('outputs')") as page:
        page.get_by_text("1-50 of 90").wait_for()
        expect(page.get_by_alt_text("The original image")).to_be_visible()
        shoot(page, "article")
        page.get_by_label("Model", exact=True).select_option(index=1)
        page.get_by_text("1-50 of 216").wait_for()
        page.get_by_label("Slice", exact=True).select_option(label="Offset +3")
        page.get_by_label("Show", exact=True).select_option(label="wrong")
        page.get_by_text("1-48 of 48").wait_for()
        expect(page.locator(".widget-html svg circle")).to_have_count(4)
        expect(page.get_by_text("<b id=injected>$x$</b>")).to_be_visible()
        assert page.locator("#injected").count() == 0
        shoot(page, "claim")
