"""The sizes at which the book can run; ``data/profiles.toml`` holds and explains the values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..resources import read_table

if TYPE_CHECKING:
    import pandas as pd

PROFILES = tuple(read_table("profiles"))


@dataclass(frozen=True)
class Profile:
    name: str
    seeds: int
    set_share: float
    test_examples: int
    sweep_examples: int
    phantom_voxels: int
    timing_voxels: int
    effort: float
    #: For "M1" and "M2": ``hidden``, and the keywords of ``PaperNetwork.train``.
    networks: dict[str, dict[str, Any]]


def load_profile(name: str) -> Profile:
    """Return the profile ``quick``, ``standard`` or ``paper``."""
    if name not in PROFILES:
        raise ValueError(f"unknown profile {name!r}; choose from {', '.join(PROFILES)}")
    table = read_table("profiles")[name]
    networks = {model: table.pop(model) for model in ("M1", "M2")}
    return Profile(name, networks=networks, **table)


def what_ran(profile: Profile) -> pd.DataFrame:
    """Return a table of this profile's settings beside the paper's."""
    import pandas as pd

    def describe(which: Profile) -> dict[str, str]:
        rows = {"Training sets, share of Table I": f"{100 * which.set_share:.0f} %"}
        rows["Test examples"] = f"{which.test_examples:,}"
        for model, settings in which.networks.items():
            steps = settings["epochs"] * settings["steps_per_epoch"]
            schedule = "at its peak, cosine decay" if settings["cosine_decay"] else "throughout"
            rows[f"{model} hidden layers"] = ", ".join(map(str, settings["hidden"]))
            rows[f"{model} steps × batch"] = f"{steps:,} × {settings['batch']}"
            rows[f"{model} learning rate"] = f"{settings['learning_rate']:g} {schedule}"
        return rows

    return pd.DataFrame(
        {f"This build ({profile.name})": describe(profile), "The paper": describe(load_profile("paper"))}
    )
