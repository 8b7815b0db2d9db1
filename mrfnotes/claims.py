"""Verdicts on the paper's claims, from the rules in ``data/claims.toml`` and the chapters' measurements."""

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from statistics import median
from typing import Any

import psutil
from IPython.display import display
from llvmlite.binding import get_host_cpu_name

from .figures.page import say
from .resources import read_table
from .study.profiles import Profile

CLAIMS = {int(number): claim for number, claim in read_table("claims").items()}

#: A figure that was measured once has no spread, so it decides nothing within this factor of its limit.
CLOSE = 1.5

#: The key, in the metadata of a cell's output, under which a chapter leaves a claim's measurements.
RECORD = "mrfnotes_claim"

_OUTCOMES = {
    "met": "met",
    "missed": "missed",
    "overlap": "open, as the seeds fall on both sides",
    "one seed": "open, as one seed is too few for so close a result",
    "size": "open, as it is missed by networks below the paper's size",
}
_PACKAGES = ("mrfnotes", "numpy", "scipy", "numba", "keras", "tensorflow")


def outcome(rule: Mapping[str, Any], values: Sequence[float], full_size: bool) -> str | None:
    """Return how a figure's values, one for each seed, stand to its limits: a key of ``_OUTCOMES``."""
    limits = [rule[key] for key in ("at_least", "at_most") if key in rule]
    if not limits:
        return None
    met = [rule.get("at_least", -math.inf) <= value <= rule.get("at_most", math.inf) for value in values]
    if not any(met) and rule.get("needs_full_size") and not full_size:
        return "size"
    if len(values) == 1 and any(1 / CLOSE < values[0] / limit < CLOSE for limit in limits):
        return "one seed"
    if all(met):
        return "met"
    return "overlap" if any(min(values) <= limit <= max(values) for limit in limits) else "missed"


def judge(number: int, figures: Mapping[str, Sequence[float]], profile: str) -> dict[str, Any]:
    """Return the claim with its verdict, and with the values and the outcome of each of its figures."""
    rules = CLAIMS[number]["figures"]
    if figures.keys() != rules.keys():
        raise ValueError(f"claim {number} takes the figures {', '.join(rules)}, not {', '.join(figures)}")
    judged = {}
    for name, rule in rules.items():
        values = figures[name]
        if not values or not all(map(math.isfinite, values)):
            raise ValueError(f"figure {name!r} of claim {number} needs finite values, not {values}")
        judged[name] = rule | {"values": values, "outcome": outcome(rule, values, profile == "paper")}
    outcomes = {figure["outcome"] for figure in judged.values()} - {None}
    verdict = (
        "not reproduced" if "missed" in outcomes else "undecided" if outcomes - {"met"} else "reproduced"
    )
    return {"number": number, **CLAIMS[number], "figures": judged, "verdict": verdict}


def describe(claim: Mapping[str, Any]) -> str:
    """Return Markdown for a judged claim: the paper's figure, then each of ours with its rule."""
    lines = [f"**Claim {claim['number']}: {claim['verdict']}.** *{claim['claim']}.*", ""]
    lines.append(f"- **The paper:** {claim['paper']}")
    for figure in claim["figures"].values():
        values, unit = figure["values"], f" {figure['unit']}" if "unit" in figure else ""
        line = f"- {figure['text']}: **{_number(median(values))}{unit}**"
        if len(values) > 1:
            low, high = _number(min(values)), _number(max(values))
            line += " (every seed)" if low == high else f" ({low} to {high})"
        if figure["outcome"]:
            limits = [
                f"at {end} {figure[f'at_{end}']:g}" for end in ("least", "most") if f"at_{end}" in figure
            ]
            line += f". Rule: {' and '.join(limits)}{unit}; {_OUTCOMES[figure['outcome']]}"
        lines.append(f"{line}.")
    return "\n".join(lines)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def report_claim(
    number: int,
    by_seed: Mapping[int, Mapping[str, float]],
    profile: Profile,
    as_in_paper: bool = True,
) -> None:
    """Show a claim's verdict in its chapter, and leave the measurements there for the scorecard.

    ``by_seed`` holds the claim's figures for each seed. A chapter whose parameters make it another
    experiment than the paper's must say so, and then gives no verdict.
    """
    record: dict[str, Any] = {"number": number}
    if as_in_paper:
        names = next(iter(by_seed.values()))
        figures = {name: [float(found[name]) for found in by_seed.values()] for name in names}
        say(describe(judge(number, figures, profile.name)))
        record |= {"figures": figures, "seeds": list(by_seed), "profile": asdict(profile), **_computer()}
    else:
        say(f"*Claim {number} gets no verdict, since this run's parameters change the experiment.*")
    display({"text/markdown": ""}, metadata={RECORD: record}, raw=True)


def _computer() -> dict[str, Any]:
    hardware = {
        "processor": f"{platform.machine()}, {get_host_cpu_name()}",
        "cores": psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": platform.system(),
    }
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    return {"hardware": hardware, "versions": versions}
