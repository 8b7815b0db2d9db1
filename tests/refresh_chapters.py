"""Rerun chapters at `quick` and store the text outputs that nbval compares.

Usage: python tests/refresh_chapters.py [CHAPTER ...] [--out _build]
"""

import argparse
from pathlib import Path

import nbformat

from mrfnotes.build import build, find_book, list_chapters
from mrfnotes.figures.pictures import PLACEHOLDER


def store_outputs(executed: Path, source: Path) -> None:
    """Copy the outputs of a run into the chapter, without pictures or run metadata."""
    chapter = nbformat.read(source, 4)
    outputs = {cell.id: cell.get("outputs") for cell in nbformat.read(executed, 4).cells}
    for count, cell in enumerate((cell for cell in chapter.cells if cell.cell_type == "code"), start=1):
        # nbval compares nothing in a cell that has no execution count.
        cell.execution_count = count
        cell.outputs = outputs[cell.id]
        for output in cell.outputs:
            if output.get("data", {}).get("text/plain") == PLACEHOLDER:
                output.update(data={"text/plain": PLACEHOLDER}, metadata={})
    nbformat.write(chapter, source)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("_build"))
    args = parser.parse_args()
    build(args.chapters, out=args.out)
    sources = list_chapters(find_book())
    for name in args.chapters or sources:
        store_outputs(args.out / "executed" / f"{name}.ipynb", sources[name])
