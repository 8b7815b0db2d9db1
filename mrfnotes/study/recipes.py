"""The paper's 17 networks, and our estimator: each is trained once, and then read from the cache."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..estimators.augmentation import STRATEGIES
from ..physics.sequence import PulseSequence
from ..physics.space import Space
from .cache import stored
from .profiles import Profile, load_profile
from .sets import PAPER, paper_space, sequence_for, table_row, test_tissues, training_tissues
from .training import Training

if TYPE_CHECKING:
    from ..estimators.hybrid import HybridEstimator
    from ..estimators.paper_networks import PaperNetwork


class Recipe(NamedTuple):
    name: str
    sampling: str
    noise: str


RECIPES = (
    *(Recipe(name, "grid", "none") for name in PAPER["sets"]),  # Fig. 4 and 5
    *(Recipe(name, "random", noise) for name in PAPER["sets"] for noise in STRATEGIES),  # Fig. 4 to 12
    Recipe("IR-bSSFP-B1", "large", "variable"),  # Fig. 8
)


def untrained_network(
    name: str, profile: Profile, sequence: PulseSequence | None = None, seed: int = 0
) -> PaperNetwork:
    """Return M1 or M2, whichever the paper uses for this sequence, at the profile's widths."""
    from ..estimators.paper_networks import PaperNetwork

    hidden = profile.networks[table_row(name)["model"]]["hidden"]
    return PaperNetwork(sequence_for(name, sequence), paper_space(name), hidden, seed)


def paper_training(
    name: str,
    profile: Profile,
    sampling: str = "random",
    noise: str = "variable",
    sequence: PulseSequence | None = None,
    seed: int = 0,
) -> Training:
    """Return a training of M1 or M2. The defaults are the paper's best recipe, which it uses on the phantom.

    ``sequence`` swaps in another schedule of the same kind. ``seed`` sets the first weights, the order of the
    examples and their noise; the sets stay the same.
    """
    sets = training_tissues(name, profile, sampling), test_tissues(name, profile)
    settings = profile.networks[table_row(name)["model"]]
    return Training(sequence_for(name, sequence), paper_space(name), *sets, noise, settings, seed)


def paper_network(*args: Any, **keywords: Any) -> PaperNetwork:
    """Return M1 or M2, trained. The arguments are those of ``paper_training``."""
    return paper_training(*args, **keywords).network()


def chapter_trainings(chapter: str, parameters: Mapping[str, Any]) -> list[Training]:
    """Return what a chapter will ask ``paper_network`` for, so that the build can train it beforehand."""
    best = [recipe for recipe in RECIPES if recipe[1:] == ("random", "variable")]
    recipes = {
        "sampling": [recipe for recipe in RECIPES if recipe.noise == "none"],
        "training": [recipe for recipe in RECIPES if recipe.sampling != "grid"],
        "phantom": best,
        "bound": best,
        "spiral": best[:1],
    }.get(chapter)
    if not recipes:
        return []
    profile, sequence = load_profile(parameters.get("profile", "quick")), None
    first = parameters.get("seed", 0) if chapter in ("sampling", "training") else 0  # elsewhere, of the noise
    once = chapter in ("bound", "spiral") or (chapter == "phantom" and _is_another_phantom(parameters))
    seeds = range(first, first + (1 if once else profile.seeds))
    if parameters.get("sequence_file"):
        from ..files.sequence_file import read_sequence  # slow to import

        sequence = read_sequence(parameters["sequence_file"])
        recipes = [recipe for recipe in recipes if sequence_for(recipe.name).kind == sequence.kind]
    return [
        paper_training(name, profile, sampling, noise, sequence, seed)
        for seed in seeds
        for name, sampling, noise in recipes
    ]


def _is_another_phantom(parameters: Mapping[str, Any]) -> bool:
    """Say whether the experiment is not the paper's. Faults in the user's maps show now, before training."""
    names = "t1_map", "t2_map", "pd_map", "b0_map", "b1_map", "scalp_mask"
    paths = [parameters.get(name) for name in names]
    if any(paths):
        from ..files.arrays import read_array  # slow to import
        from .phantom import measured_phantom

        if not (paths[0] and paths[1]):
            raise ValueError("measured maps need both t1_map and t2_map")
        maps: list[Any] = [read_array(path) if path else None for path in paths]
        measured_phantom(*maps)
    snr = PAPER["reported"]["phantom"]["snr"]
    others = [parameters.get(name) for name in ("sequence_file", "voxels", "all_b0")]
    return any(paths + others) or parameters.get("snr", snr) != snr


def trained_estimator(sequence: PulseSequence, space: Space, **options: Any) -> HybridEstimator:
    """Return ``mrfnotes.train(sequence, space, **options)``."""
    from .. import load_estimator, train

    inputs = {"sequence": sequence.as_dict(), "space": space.as_dict(), "train": options}
    return stored(inputs, lambda path: train(sequence, space, **options).save(path), load_estimator)
