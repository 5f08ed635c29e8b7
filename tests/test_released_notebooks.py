"""`vex-nb init` copied the notebooks of version 0.1 into users' folders, where they must go on working."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from newsroom import NewsSite, newsroom_model

import vex_nb as vx
from vex_nb.commands.cli import main

STORED = Path(__file__).parent / "stored/0.1"
TINY = {"max_steps": 1, "rank": 1, "batch_size": 2, "scoring": True, "seed": 0}


@pytest.fixture(autouse=True)
def stored(workspace):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    Path("settings.ini").write_text("[folders]\noutputs = outputs\n")


def execute(name, **parameters):
    """Run a notebook's cells here, as papermill would but without a kernel, and return its variables."""
    space = {"__name__": "__main__"}
    for cell in nbformat.read(f"nbs/{name}.ipynb", 4).cells:
        if cell.cell_type == "code":
            exec(cell.source, space)
            space |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
    return space


def test_the_command_uses_the_copied_notebook():
    assert main(["run", "livefact", "--model", "always-real", "--limit", "2", "--out", "mine"]) == 0
    assert "from vex_nb.parameters import" in Path("mine/report.ipynb").read_text()


def test_evaluating_and_then_the_figures(server):
    Path("shift").mkdir()
    Path("shift/mapping.csv").write_text(
        f"event_id,original,replacement\n{vx.demo_livefact()[0].event},Orrin,Veld\n"
    )
    few = {"limit": 4, "seed": 0}
    made = [
        execute("runs/evaluate", limit=12, perturb=["negation", "entity-shift"], shifter="shift"),
        execute("runs/shift", limit=6, shifter="shift"),
        execute("runs/robustness", curve=True, options=few, out="outputs/home"),
        execute("runs/out_of_domain", in_domain="outputs/home", options=few),
    ]
    assert all(space["run"].complete for space in made)
    assert execute("runs/shard", shard=[1, 2], options={"limit": 12})["answers"].sent == 0
    assert len(execute("runs/scorecard", run="outputs/home")["card"].table)
    for paper, table in (("livefact", "table_09"), ("vldbench", "table_13")):
        execute(f"figures/{paper}", runs="outputs", out="drawn")
        assert "always-" in Path(f"drawn/runs/{paper}/{table}.csv").read_text()
        assert len(json.loads(Path(f"drawn/.{paper}.json").read_text())) > 25


def test_tuning():
    Path("shift.csv").write_text(f"event_id,original,replacement\n{vx.demo_livefact()[0].event},Orrin,Veld\n")
    assert execute("runs/finetune", model="hf:tiny", options=TINY)["done"].after.complete
    space = execute("runs/contamination", model="hf:tiny", limit=3, options=TINY | {"shifter": "shift.csv"})
    assert space["done"].after.info["conditions"] == ["clean", "entity-shift"]


def test_building_and_judging(server):
    server.script = newsroom_model
    with NewsSite() as site:
        options = {"search_url": f"{site.url}/search", "delay": 0, "shifter": None} | server.options("openai")
        built = execute(
            "runs/build", model="openai:m", news=f"{site.url}/world.xml", out="new", options=options
        )
    assert len(built["data"]) == 54
    server.script = lambda *_: "Relevance: 4\nCorrectness: 2\nCoherence: 5"
    judged = execute("runs/judge", runs=["run"], model="openai:m", options=server.options("openai"))
    assert judged["judgement"].summary()["value"].tolist() == [4, 2, 5]


def test_the_demo_and_the_tour():
    assert [run.complete for run in execute("runs/demo", limit=1)["runs"]] == [True] * 6
    assert execute("index")["stressed"].info["conditions"] == ["clean", "misspelling", "no-evidence"]
