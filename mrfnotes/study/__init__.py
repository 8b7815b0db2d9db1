"""What the chapters share to rerun Barbieri et al. 2018. TensorFlow loads only when a network is used."""

from .metrics import concordance, errors, mape, rmse
from .profiles import BUDGETS, PROFILES, Profile, load_profile, what_ran
from .recipes import (
    RECIPES,
    Recipe,
    paper_network,
    recipe_ladder,
    timed_estimator,
    train_model,
    trained_estimator,
    untrained_network,
)
from .sets import PAPER, Examples, grid_axes, paper_dictionary, paper_space, test_set, training_tissues
from .training import Training

__all__ = [
    "BUDGETS",
    "PAPER",
    "PROFILES",
    "RECIPES",
    "Examples",
    "Profile",
    "Recipe",
    "Training",
    "concordance",
    "errors",
    "grid_axes",
    "load_profile",
    "mape",
    "paper_dictionary",
    "paper_network",
    "paper_space",
    "recipe_ladder",
    "rmse",
    "test_set",
    "timed_estimator",
    "train_model",
    "trained_estimator",
    "training_tissues",
    "untrained_network",
    "what_ran",
]
