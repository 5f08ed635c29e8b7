"""What version 0.1 stored, and the names that it offered, still work. The data and the reviewers are invented."""

import argparse
import inspect
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import vex_nb as vx
from vex_nb.flags import build_parser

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
