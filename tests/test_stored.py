"""What version 0.1 stored, and the names that it offered, still work. The data and the reviewers are invented."""

import argparse
import importlib
import inspect
import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import released
from servers import BatchServer

import vex_nb as vx
from vex_nb.commands.flags import build_parser
from vex_nb.generation.local.hf import HFModel
from vex_nb.metrics.bootstrap import Resampler
from vex_nb.metrics.predictions import slim
from vex_nb.metrics.scores import scores_by
from vex_nb.publishing.verifying import _FirstScorer
from vex_nb.running.sweeps.grid import read_grid
from vex_nb.tuning import training

STORED = Path(__file__).parent / "stored/0.1"
NEWS = pd.DataFrame(
    {
        "title": ["Ferry runs aground off Orrin", "Orrin ferry aground in fog"],
        "date": ["2026-03-08", "2026-03-09"],
    }
)


class Scripted(vx.Model):
    name, billed = "scripted", False
    replies = {
        '"Context:"': "Context: Orrin is an island with a daily boat.",
        "be true": "Claim: The Orrin ferry was stuck on a sandbank.",
        "be false": "Claim: The Orrin ferry sank in a storm.",
        "neither": "Claim: The Orrin ferry was put up for sale.",
        "Grade": "Relevance: 4\nCorrectness: 2\nCoherence: 5",
        "": "[[Real]] The headlines say so.",
    }

    def identity(self):
        return {"kind": "scripted"}

    def generate(self, requests, deliver):
        for index, request in enumerate(requests):
            deliver(
                index, vx.Reply(next(text for cue, text in self.replies.items() if cue in request.prompt))
            )


class Silent(Scripted):
    def generate(self, requests, deliver):
        pytest.fail("A stored reply was asked for again.")


@pytest.fixture(autouse=True)
def stored(workspace):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


def test_the_release_run_and_cache():
    data, run = vx.load_livefact("release"), vx.load_run("run")
    assert len(data) == 6 and run.data.items == data.items and "model-labelled" in data.labelled_by
    assert run.scores()["value"].tolist() == pytest.approx(pd.read_csv("run/scores.csv")["value"].tolist())
    again = vx.evaluate(Silent(), data, cache="cache", out="run")
    assert (
        again.predictions["reply"].tolist() == run.predictions["reply"].tolist() == [Scripted.replies[""]] * 6
    )


def test_the_build_its_review_and_the_judgement():
    build = vx.LiveFactBuild("build", Silent(), NEWS, search=NEWS, per_label=1, shifter=None)
    assert [build.reviews.outcome(key)[0] for key in build.reviews.cards] == ["agreed", "adjudicated", "open"]
    assert vx.load_livefact(build.export()).labelled_by.startswith("2 of 3 reviewed")
    assert vx.load_judgement("judgement").summary()["value"].tolist() == [4, 2, 5]


@pytest.mark.parametrize("name", released.calls())
def test_an_old_call_keeps_its_keys_its_id_and_its_scores(name):
    if name == "function" and sys.version_info[:2] != (3, 11):
        pytest.skip("a function's key holds its bytecode, which is that of Python 3.11 here")
    model, options = released.calls()[name]
    assert vx.estimate(model, cache="cache", **options)["requests"] == 0
    run, old = (
        vx.evaluate(model, cache="cache", **options),
        json.loads(Path("ids.json").read_text())["runs"][name],
    )
    relabelled = name == "claims"  # negating a claim now changes its gold label, and so the run's id
    assert (run.info["id"] == old["id"], run.info["data"]["hash"]) == (not relabelled, old["data"])
    rows = run.predictions
    first = scores_by(_FirstScorer(rows), slim(rows), Resampler(rows["event_id"], 2))  # macro-F1 as it was
    kept = first["condition"].tolist().index("misspelling") + 14 if relabelled else len(old["scores"])
    assert first["value"].tolist()[:kept] == pytest.approx(old["scores"][:kept])
    right = "metric == 'accuracy'"
    assert run.scores().query(right)["value"].tolist() == first.query(right)["value"].tolist()


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_an_open_batch_is_collected_and_not_sent_again(provider):
    with BatchServer() as server, released.answering(server):
        server.batches, server.ended = json.loads(Path("batch/provider.json").read_text()), True
        url = released.URL + "/v1" * (provider == "openai")
        run = vx.evaluate(f"{provider}:m", base_url=url, **released.BATCH)
    assert run.complete and not server.bodies and len(server.batches) == 2


def test_the_adapter_is_neither_trained_nor_asked_again(monkeypatch):
    stored = vx.load_run("tuned/after").predictions
    with monkeypatch.context() as patch:
        patch.setattr(training, "Learner", lambda *_: pytest.fail("It trained again."))
        patch.setattr(HFModel, "generate", lambda *_: pytest.fail("A stored reply was asked for again."))
        done = vx.instruction_tuning(
            "hf:tiny", released.articles(30), "vldbench-text", "tuned", **released.TUNING
        )
    fresh = vx.evaluate("hf:tuned/adapter", done.after.data, scoring=True, seed=0, cache="empty")
    assert fresh.predictions["p_likely"].tolist() == pytest.approx(stored["p_likely"].tolist(), abs=1e-4)


def test_a_sweep_knows_its_finished_cells():
    Path("settings.ini").write_text(released.SETTINGS)
    assert vx.sweep("old", out="sweep", figures=False).table["status"].tolist() == ["skipped"] * 2
    again = vx.sweep("old", out="sweep", figures=False, again=True)
    assert again.complete and [run.info["usage"]["sent"] for run in vx.load_runs("sweep")] == [0, 0]


@pytest.mark.parametrize("name", released.SWEEPS)
def test_the_shipped_sweeps_keep_their_folders(name):
    names = json.loads(Path("ids.json").read_text())["sweeps"][name]
    now = [cell.name for cell in read_grid(name, released.SWEEPS[name])]
    changed = [old for old in names if old not in now]
    assert [each.rpartition("-")[0] for each in changed] == ["vldbench-text-Vicuna-7B-v1.5"] * (
        name == "vldbench"
    )  # its format


def test_what_the_notebooks_import_keeps_its_arguments():
    for place, arguments in json.loads(Path("imports.json").read_text()).items():
        module, _, name = place.partition(":")
        found = getattr(importlib.import_module(module), name)
        if arguments:
            assert list(inspect.signature(found).parameters)[: len(arguments)] == arguments, place


def flags_of(parser, command):
    for action in parser._actions:
        yield from (f"{command} {flag}" for flag in action.option_strings if flag not in ("-h", "--help"))
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield f"{command} {name}"
                yield from flags_of(inner, f"{command} {name}")


def public_names():
    """Every name, argument and flag. An argument that can be given by position carries that position."""
    found = {name: getattr(vx, name) for name in vx.__all__}
    for name, value in list(found.items()):
        if inspect.isclass(value) and not issubclass(value, Exception):
            found |= {f"{name}.{each}": getattr(value, each) for each in dir(value) if each[0] != "_"}
    names = list(flags_of(build_parser(), "vex-nb"))
    for name, value in found.items():
        names.append(name)
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
            arguments = enumerate(inspect.signature(value).parameters.values())
            names += [
                f"{name}({a.name}{f', {n}' * (a.kind is a.POSITIONAL_OR_KEYWORD)})" for n, a in arguments
            ]
    return names


def test_no_public_name_has_gone():
    assert not set(json.loads(Path("names.json").read_text())) - set(public_names())


def searching(answer):
    def newsroom(query):
        return answer()

    options = {"method": "retrieve", "corpus": newsroom, "search_version": "1", "limit": 1}
    return vx.evaluate("always-real", cache="second/cache", out="second/run", **options)


def test_a_methods_run_its_searches_and_its_archive():
    shutil.copytree(Path(__file__).parent / "stored/run-2", "second")
    stored = vx.load_run("second/run")
    again = searching(lambda: pytest.fail("searched again"))
    assert again.info["id"] == stored.info["id"] and again.info["usage"]["sent"] == 0
    assert again.calls["prompt"].tolist() == stored.calls["prompt"].tolist()
    assert again.predictions["evidence"].tolist() == stored.predictions["evidence"].tolist()
    assert (result := vx.verify("second/study.zip")).ok and result.scores == len(stored.scores())
