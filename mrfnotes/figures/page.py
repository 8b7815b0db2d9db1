"""Sentences and tables whose numbers come from the running chapter."""

import inspect
import re
import string
from typing import TYPE_CHECKING, Any

from IPython.display import display

if TYPE_CHECKING:
    import pandas as pd


def say(markdown: str) -> None:
    """Show Markdown as part of the chapter's prose. Pass a user's text through `quote` first."""
    display({"text/markdown": _tie_units(inspect.cleandoc(markdown))}, raw=True)


def _tie_units(text: str) -> str:
    """Keep each number on one line with its unit."""
    return re.sub(r"(?<=\d) (?=\\?%|(ms|s|Hz)\b)", "\N{NO-BREAK SPACE}", text)


def quote(text: object) -> str:
    """Return ``text`` escaped so that Markdown shows it as it is, on one line."""
    return re.sub(f"[{re.escape(string.punctuation)}]", r"\\\g<0>", " ".join(str(text).splitlines()))


def caption(markdown: str) -> None:
    """Show the caption of the figure or table above."""
    say(f'<div class="caption">\n\n{inspect.cleandoc(markdown)}\n\n</div>')


def finding_output(text: str) -> dict[str, Any]:
    """Return the hidden output that other pages paste with ``{glue:text}`chapter.ipynb::finding:s```."""
    prefix = "application/papermill.record/"
    return {
        "data": {f"{prefix}text/plain": repr(_tie_units(text))},
        "metadata": {"scrapbook": {"name": "finding", "mime_prefix": prefix}},
    }


def finding(text: str) -> None:
    """State the chapter's result in plain text, here and in the introduction. Call it once."""
    text = " ".join(text.split())
    say(f"**Finding.** {quote(text)}")
    output = finding_output(text)
    display(output["data"], metadata=output["metadata"], raw=True)


def table(frame: pd.DataFrame, text: str, digits: int = 1) -> None:
    """Show a table with the caption ``text``, its floats rounded to ``digits`` decimals."""
    html = frame.to_html(float_format=lambda value: f"{value:,.{digits}f}", na_rep="–", border=0)
    display({"text/html": re.sub(r"\n\s*", "", html)}, raw=True)
    caption(text)
