"""The trials of a search, for people: as records, as a verdict, and as a picture."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from finetune.metrics.comparison import Difference
from finetune.metrics.render import figure_text, figure_title, interval_text
from finetune.tuning.space import RANGES


class Trial(NamedTuple):
    number: int  # from 1, which has the default settings
    settings: Mapping[str, float]
    score: float | None  # on dev; None where it was stopped early


def verdict(best: Trial, metric: str, gain: Difference) -> str:
    if best.number == 1:
        return "No trial beat the default settings on dev, so they are kept."
    change = f"{figure_text(metric, gain.value)} (paired 95% interval {interval_text(metric, gain.low, gain.high)})"
    noise = "" if gain.is_significant else " That is within the noise: the defaults may do as well."
    return (
        f"Trial {best.number} did best. Beside the defaults, its dev {figure_title(metric)} differs by {change}.{noise}"
    )


def draw(trials: Sequence[Trial], best: Trial, metric: str, path: Path) -> None:
    """The dev score against each setting. Trials that were stopped early are crosses along the bottom."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3 * len(best.settings) + 1, 3.2), layout="constrained")
    panels = figure.subplots(1, len(best.settings), sharey=True, squeeze=False)[0]
    finished = [trial for trial in trials if trial.score is not None]
    for axes, name in zip(panels, best.settings, strict=True):
        for own, style, label in ((finished, "o", "finished"), (trials[:1], "s", "defaults"), ([best], "*", "best")):
            values, scores = [trial.settings[name] for trial in own], [trial.score for trial in own]
            axes.plot(values, scores, style, label=label, markersize=12 if label == "best" else 7)
        stopped = [trial.settings[name] for trial in trials if trial.score is None]
        bottom = axes.get_xaxis_transform()
        axes.plot(stopped, [0.03] * len(stopped), "x", color="grey", label="stopped early", transform=bottom)
        axes.set(xlabel=name, xscale="log" if RANGES[name].is_log and name != "batch_size" else "linear")
        axes.margins(y=0.2)
    panels[0].set_ylabel(f"dev {figure_title(metric)}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path)
