"""Numbers as the page writes them: those of `evaluate` and `predict`, with their units."""

import math

from finetune.metrics.render import figure_text


def is_percentage(name: str) -> bool:
    return float(figure_text(name, 1)) == 100


def figure(name: str, value: float) -> str:
    if name == "rmse" and value >= 1000:  # where the terminal would soon give an exponent
        return rounded(value, value)
    return figure_text(name, value) + ("%" if is_percentage(name) else "")


def percent(share: float) -> str:
    return figure("accuracy", share)


def number(value: float) -> str:
    """Every digit but the noise of floating point."""
    return f"{value:,.15g}"


def rounded(value: float, error: float) -> str:
    """To two decimals, or to as many as show four digits of the error."""
    return number(round(value, max(2, 3 - math.floor(math.log10(error)))))
