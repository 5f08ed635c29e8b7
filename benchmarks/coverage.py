"""How often the 95% intervals hold the truth, on simulated events whose claims are correlated. Prints a Markdown table."""

import numpy as np
import pandas as pd

from vex_nb.metrics.bootstrap import Resampler, interval, metrics_of
from vex_nb.metrics.paired import difference_test

LABELS = np.array(["real", "fake", "ambiguous"])


def simulate(dice, events):
    """Two models on the same events. Each event has its own difficulty, and suits one model more than the other."""
    gold, shared = np.tile([0, 0, 1, 1, 2, 2], events), dice.normal(0, 1, events)
    for skill in (0.8, 0.5):
        chance = 1 / (1 + np.exp(-np.repeat(skill + shared + dice.normal(0, 0.5, events), 6)))
        said = np.where(dice.random(len(gold)) < chance, gold, (gold + dice.integers(1, 3, len(gold))) % 3)
        yield pd.DataFrame(
            {
                "event_id": np.repeat(np.arange(events), 6),
                "seed": 0,
                "gold_cls": LABELS[gold],
                "prediction": LABELS[said],
            }
        )


def coverage(events, trials, seed=0):
    """The share of trials in which each interval holds the value of a very large sample."""
    dice = np.random.default_rng(seed)

    def draws(resampler):
        a, b = (
            metrics_of(resampler.counts(rows, "cls", LABELS)[:, 0])
            for rows in simulate(dice, len(resampler.events))
        )
        return {
            "accuracy": a["accuracy"],
            "macro-F1": a["macro_f1"],
            "paired difference": a["macro_f1"] - b["macro_f1"],
        }

    truth, held = draws(Resampler(range(100_000), resamples=0)), []
    resampler = Resampler(range(events))
    for _ in range(trials):
        found = {
            name: (difference_test if "paired" in name else interval)(d, events)
            for name, d in draws(resampler).items()
        }
        held.append(
            {name: each["ci_low"] <= truth[name][0] <= each["ci_high"] for name, each in found.items()}
        )
    return pd.DataFrame(held).mean()


if __name__ == "__main__":
    print("| Events | Accuracy | Macro-F1 | Paired difference |\n| --- | --- | --- | --- |")
    for events in (10, 50, 737):
        print(f"| {events} | " + " | ".join(f"{share:.1%}" for share in coverage(events, trials=1000)) + " |")
