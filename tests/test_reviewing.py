import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from lab import needs_browser, notebook_page, restart_and_run, shoot
from playwright.sync_api import expect

import vex_nb as vx
from vex_nb.reviewing import widget
from vex_nb.reviewing.store import Answer


@pytest.fixture(autouse=True)
def quick_hands(monkeypatch):
    monkeypatch.setattr(widget, "DOUBLE_CLICK", 0)


@pytest.fixture
def claims():
    return vx.Reviews("review").offer(vx.demo_livefact().head(3))


def confirm_all(sitting, **answers):
    for _ in sitting.cards:
        for question, value in answers.items():
            sitting.inputs[question].value = value
        sitting.buttons["Confirm"].click()


def test_every_click_is_saved_and_a_draft_counts_for_nothing(claims):
    sitting = vx.review("review", "Ann")
    sitting.inputs["inf_minus_3"].value, sitting.inputs["note"].value = "fake", "Hm"
    again = vx.review("review", " ann ")
    assert (again.inputs["inf_minus_3"].value, again.inputs["note"].value) == (
        "fake",
        "Hm",
    ) and claims.ratings().empty
    again.buttons["Confirm"].click()
    again.buttons["Previous"].click()
    again.inputs["inf_minus_3"].value = "real"
    assert claims.ratings().query("question == 'inf_minus_3'")["label"].tolist() == ["real"]
    assert vx.review("review", "Bo").inputs["inf_minus_3"].value == "ambiguous"


def test_a_double_click_decides_one_card(claims, monkeypatch):
    monkeypatch.setattr(widget, "DOUBLE_CLICK", 60)
    confirm_all(vx.review("review", "Ann"))
    assert claims.ratings()["item"].nunique() == 1


def test_a_failed_save_is_shown(claims):
    Path("review/answers").write_text("")
    sitting = vx.review("review", "Ann")
    sitting.buttons["Confirm"].click()
    assert "Cannot write" in sitting.message.value and sitting.at == 0


def test_rounds_and_adjudication(claims):
    confirm_all(vx.review("review", "Ann"), cls="fake")
    confirm_all(vx.review("review", "Bo"), cls="real")
    second = vx.review("review", "Bo", round=2)
    second.inputs["cls"].value = "fake"
    second.buttons["Confirm"].click()
    queue = vx.review("review", "Cy", adjudicate=True)
    assert len(queue.cards) == 2 and queue.inputs["cls"].value is None
    queue.buttons["Confirm"].click()
    assert "Not confirmed" in queue.message.value
    confirm_all(queue, cls="ambiguous")
    result = vx.apply_reviews(vx.demo_livefact().head(3), claims)
    assert Counter(item.labels["cls"] for item in result.data) == {"ambiguous": 6, "fake": 3}
    assert [vx.review_agreement(claims, round=n).loc["cls"]["raw_agreement"].iloc[0] for n in (1, None)] == [
        0,
        1 / 3,
    ]
    claims.save(Answer(queue.cards[0].key, "Di", {"decision": "unsafe"}))
    assert list(vx.apply_reviews(vx.demo_livefact().head(3), claims).dropped.values()) == [
        "waiting for adjudication"
    ]


def test_an_answer_never_applies_to_a_changed_text(claims):
    confirm_all(vx.review("review", "Ann"), cls="fake")
    data = vx.demo_livefact().head(3)
    result = vx.apply_reviews(data.with_items(replace(item, text=item.text + "!") for item in data), claims)
    assert "not reviewed by people" in result.data.labelled_by and "person" not in set(result.labels["by"])


def test_a_blind_audit_on_a_stratified_sample():
    data = vx.demo_vldbench()
    reviews = vx.Reviews("review").offer(data)
    sitting = vx.review(reviews, "Ann", blind=True, sample=15)
    assert sitting.inputs["text_label"].value is None and "Suggested" not in str(
        [w.value for w in sitting.form.children]
    )
    assert (
        sitting.cards
        == vx.review(reviews, "Bo", sample=15).cards
        != vx.review(reviews, "Bo", sample=15, seed=1).cards
    )
    whole, drawn = (
        Counter(card.stratum for card in cards) for cards in (reviews.cards.values(), sitting.cards)
    )
    assert all(abs(drawn[name] - n / 2) < 1 for name, n in whole.items())
    confirm_all(sitting, text_label="likely", multimodal_label="likely")
    share = sum(card.suggested["text_label"] == "likely" for card in sitting.cards) / 15
    assert vx.review_agreement(reviews, "audit").loc["text_label", "raw_agreement"].iloc[0] == pytest.approx(
        share
    )


def test_rationales_are_rated_blind_and_reach_table_14():
    from vex_nb.figures.stress import human_ratings
    from vex_nb.reporting.study import Study

    run = vx.evaluate(
        lambda p: "[[Likely]] So says tiny-1b here.", task="vldbench-text", name="tiny-1b", out="a/run"
    )
    vx.Reviews("a/ratings").offer(run, limit=4)
    shutil.move("a", "moved")
    sitting = vx.review("moved/ratings", "Ann")
    assert "tiny" not in sitting.body.children[0].value and "nlikely" not in sitting.body.children[0].value
    confirm_all(sitting, correctness="2", clarity="5")
    confirm_all(vx.review("moved/ratings", "Bo"), correctness="3", clarity="4")
    cells = {cell["quantity"]: cell["value"] for cell in human_ratings(Study(vx.load_runs("moved")))}
    assert (cells["items"], cells["correctness"], cells["clarity"]) == pytest.approx((4, 2.5, 4.5))


def exports(tasks):
    """Label Studio's three exports, after annotator 7 accepts the suggestions and 8 skips."""
    nested, flat = [], []
    for n, task in enumerate(tasks):
        note = {"from_name": "answer_note", "value": {"text": ["Fine; really"]}}
        result = [note, *task["predictions"][0]["result"]]
        skip = {"completed_by": {"id": 8, "email": "b@example.org"}, "result": result, "was_cancelled": True}
        nested.append(
            {"id": n, "data": task["data"], "annotations": [{"completed_by": 7, "result": result}, skip]}
        )
        answers = {r["from_name"]: (r["value"].get("choices") or r["value"]["text"])[0] for r in result}
        flat += [task["data"] | answers | {"id": n, "annotator": 7}, task["data"] | {"id": n, "annotator": 9}]
    Path("full.json").write_text(json.dumps(nested))
    Path("min.json").write_text(json.dumps(flat))
    pd.DataFrame(flat).to_csv("flat.csv", index=False)
    pd.DataFrame(flat).rename(columns=str.upper).to_csv(
        "excel.csv", index=False, sep=";", encoding="utf-8-sig"
    )


@pytest.mark.parametrize("name", ["full.json", "min.json", "flat.csv", "excel.csv"])
def test_label_studio_round_trip(claims, name):
    folder = vx.to_label_studio(claims, "studio")
    tasks = json.loads((folder / "tasks.json").read_text())
    controls = {
        node.get("name"): node.get("toName")
        for node in ElementTree.parse(folder / "config.xml").iter()
        if node.get("toName")
    }
    assert set(controls.values()) == {"title"} and not {"id", *controls} & set(tasks[0]["data"])
    exports(tasks)
    assert [vx.from_label_studio(claims, name) for _ in range(2)] == [3, 0]
    assert set(claims.ratings()["rater"]) == {"7"} and set(claims.ratings()["note"]) == {"Fine; really"}
    assert all(claims.outcome(key)[1].items() >= card.suggested.items() for key, card in claims.cards.items())
    assert (
        "predictions"
        not in json.loads((vx.to_label_studio(claims, "b", blind=True) / "tasks.json").read_text())[0]
    )


def test_a_bad_export_imports_nothing(claims):
    pd.DataFrame(
        {"card_id": list(claims.cards), "annotator": 1, "answer_cls": ["real", "fake", "maybe"]}
    ).to_csv("x.csv")
    with pytest.raises(vx.VexError, match="x.csv, line 4: .*maybe"):
        vx.from_label_studio(claims, "x.csv")
    assert claims.ratings().empty


def test_other_projects_exports(real_data):
    (row,) = vx.read_label_studio(real_data / "formats/label-studio-export.json").itertuples()
    assert (row.item, row.rater, row.question, row.label) == (
        "6141",
        "annotator1@example.com",
        "sentiment",
        "Positive",
    )
    flat = pd.DataFrame({"id": 1, "annotator": [1, 2], "stars": ['[{"rating": 4}]', ""]})
    assert vx.read_label_studio(flat, ["stars"])["label"].tolist() == ["4"]


@needs_browser
def test_two_reviewers_and_an_adjudicator_in_jupyterlab():
    data = vx.demo_livefact().head(3)
    data = data.with_items(replace(item, context="<b id=injected>$x$</b> " + item.context) for item in data)
    reviews = vx.Reviews("review").offer(data)

    def sit(page, **who):
        Path("who.json").write_text(json.dumps(who))
        restart_and_run(page)

    def press(page, name, then):
        page.wait_for_timeout(500)
        page.get_by_role("button", name=name, exact=True).click()
        page.get_by_text(then).wait_for()

    def choose(page, label):
        page.locator(".vex-cls").get_by_role("button", name=label).click()
        page.get_by_text("Saved: a draft.").wait_for()

    Path("who.json").write_text('{"reviewer": "Ann"}')
    with notebook_page(
        "import json, vex_nb as vx\nvx.review('review', **json.load(open('who.json')))"
    ) as page:
        page.get_by_text("Ann, round 1: 0 of 3 done.").wait_for()
        expect(page.get_by_text("<b id=injected>$x$</b>")).to_be_visible()
        press(page, "Confirm", "1 of 3 done")
        (second,) = [
            card for card in reviews.cards.values() if page.get_by_text(card.title).first.is_visible()
        ]
        other = "fake" if second.suggested["cls"] != "fake" else "real"
        choose(page, other)
        sit(page, reviewer="Ann")
        page.get_by_text("Saved: a draft.").wait_for()
        expect(page.locator(".vex-cls .mod-active")).to_have_text(other)
        shoot(page, "review")
        press(page, "Confirm", "2 of 3 done")
        press(page, "Reject", "All done")
        sit(page, reviewer="Bo")
        for name, done in (("Confirm", 1), ("Confirm", 2), ("Reject", 3)):
            press(page, name, f"Bo, round 1: {done} of 3 done")
        sit(page, reviewer="Cy", adjudicate=True)
        page.get_by_text(f"Ann: {other}").first.wait_for()
        shoot(page, "adjudication")
        choose(page, other)
        press(page, "Confirm", "Cy, adjudicating: 1 of 1 done")
    result = vx.apply_reviews(data, reviews)
    assert list(result.dropped.values()) == ["rejected by reviewers"] and set(result.labels["by"]) == {
        "person"
    }
    assert result.labels.query("review == 'adjudicated' and question == 'cls'")["label"].tolist() == [other]


def test_a_flag_outlasts_other_passes_and_older_imports(claims):
    one, two, three = claims.cards
    claims.save(
        Answer(one, "A", {"decision": "unsafe"}), Answer(one, "A", {"decision": "keep"}, 2, blind=True)
    )
    for decision, day in (("keep", "01"), ("unsafe", "02"), ("keep", "01")):
        export = {
            "card_id": [two, three],
            "annotator": 1,
            "answer_decision": [decision, "keep"],
            "answer_cls": ["real", ""],
        }
        vx.from_label_studio("review", pd.DataFrame(export | {"updated_at": f"2026-{day}-05T10:00:00Z"}))
    dropped = vx.apply_reviews(vx.demo_livefact().head(3), "review", reviewers=1).dropped
    assert list(dropped.values()) == ["flagged as unsafe", "flagged as unsafe", "waiting for 1 reviewer"]


def test_a_sample_survives_new_cards():
    reviews = vx.Reviews("review").offer(vx.demo_livefact(), limit=70)
    before = {card.key for card in vx.review(reviews, "A", sample=30).cards}
    assert (
        len(
            before - {card.key for card in vx.review(reviews.offer(vx.demo_livefact()), "B", sample=30).cards}
        )
        <= 3
    )


def test_the_widget_shows_markup_as_text():
    markup = "<i>{{ 7 * 7 }}</i>"
    item = vx.Item("c", markup, {"cls": "real"}, offset=0, context=markup, meta={"reasons": {"cls": markup}})
    sitting = vx.review(vx.Reviews("marked").offer(vx.Dataset("livefact", (item,))), markup)
    for shown in (sitting.body.children[0], sitting.form.children[0], sitting.status):
        assert "&lt;i&gt;{{ 7 * 7 }}&lt;/i&gt;" in shown.value and "<i>" not in shown.value
