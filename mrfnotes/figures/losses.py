"""Loss curves of the paper's networks."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator


def draw_losses(ax: Axes, losses: np.ndarray, colour: str, label: str) -> None:
    """Draw (epochs, 2) losses: on the training set dashed, and on the test set solid."""
    epochs = np.arange(1, len(losses) + 1)
    ax.semilogy(epochs, losses[:, 0], "--", color=colour, label=f"{label}, training")
    ax.semilogy(epochs, losses[:, 1], "-", color=colour, label=f"{label}, test")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5]))
    ax.set_xlabel("epoch")
