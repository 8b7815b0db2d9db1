"""What a reader must never meet. Each check takes an open tab, and returns the faults that it finds."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import urlopen

from bs4 import BeautifulSoup

_PROSE = """() => {
  const article = document.querySelector('article').cloneNode(true);
  article.querySelectorAll('pre, code, script, style, mjx-container').forEach(node => node.remove());
  return article.textContent;
}"""

_LOG_LINE = r"\w+Warning:|WARNING|Traceback \(|^[IWE]\d{4} |\d+%\||\d(?:it|cell|step|voxel)/s|<\w[^<>]* at 0x"
_LOCAL_PATH = r"(?<![\w.~/])/(?:home|Users|root|tmp|var|private|opt|usr)/\S+|\b[A-Z]:\\+Users|site-packages"
_CHECKOUT = re.escape(str(Path(__file__).parents[2]) + "/")


def _await_maths(tab):
    tab.page.evaluate("async () => { await window.MathJax?.startup?.promise }")


def maths(tab):
    _await_maths(tab)
    # MathJax prints a command that it doesn't know in red, as text.
    faults = ".math:not(:has(mjx-container)), mjx-merror, mjx-mtext[style*='red']"
    markup = tab.page.locator(faults).evaluate_all("nodes => nodes.map(node => node.outerHTML)")
    return markup + re.findall(r"\$\S*[\\_^].*?\$", tab.page.evaluate(_PROSE))


def raw_markup(tab):
    return re.findall(r"\{[a-z:]+\}`|\*\*\w|\]\(\w|\|-{3}|Run this cell to draw", tab.page.evaluate(_PROSE))


def links(tab):
    """Follow each link within the site, to its anchor. Links to other sites are left alone."""
    here, faults = urlsplit(tab.page.url), []
    for link in set(tab.page.locator("a[href]").evaluate_all("links => links.map(link => link.href)")):
        url = urlsplit(link)
        if (url.scheme, url.netloc) != (here.scheme, here.netloc):
            continue
        try:
            content = urlopen(link).read()
        except OSError:
            faults.append(link)
            continue
        if url.fragment and not BeautifulSoup(content, "html.parser").find(id=unquote(url.fragment)):
            faults.append(link)
    return faults


def sliders(tab):
    """Press the arrow key along each slider: every stop must show one picture and one value of its own."""
    faults = []
    for picture in tab.page.locator(".picture:has(input)").all():
        for label in picture.locator("label").all():
            control, seen = label.locator("input"), []
            for key in ["Home"] + ["ArrowRight"] * int(control.get_attribute("max")):
                control.press(key)
                frames = picture.locator("img:visible").evaluate_all("all => all.map(image => image.src)")
                seen.append((label.locator("output").inner_text(), *frames))
            if {len(stop) for stop in seen} != {2} or any(
                len(set(c)) < len(seen) for c in zip(*seen, strict=True)
            ):
                faults.append(label.inner_text())
    return faults


def overflow(tab):
    """Find what widens the page, runs off it without a scroll bar, or starts out of sight."""
    _await_maths(tab)
    return tab.page.evaluate("""() => {
      const width = document.documentElement.clientWidth;
      const scrolls = node => node.matches('article *')
        && (/auto|scroll/.test(getComputedStyle(node).overflowX) || scrolls(node.parentElement));
      const nodes = document.querySelectorAll('article :not(mjx-assistive-mml, mjx-assistive-mml *)');
      const wide = [...nodes].filter(node => node.checkVisibility()
        && node.getBoundingClientRect().right > width + 1 && !scrolls(node.parentElement));
      wide.push(...[...document.querySelectorAll('mjx-math')].filter(
        node => node.getBoundingClientRect().left < 0));
      if (document.documentElement.scrollWidth > width) wide.push(document.documentElement);
      return wide.map(node => node.outerHTML.slice(0, 100));
    }""")


def alt_text(tab):
    """Sphinx fills in a missing description with the file's name, so ask for a few words."""
    texts = tab.page.locator("article img").evaluate_all("images => images.map(image => image.alt)")
    return [text for text in texts if len(text.split()) < 3]


def captions(tab):
    shown = tab.page.locator("article :is(img, table.dataframe)")
    return shown.evaluate_all("""nodes => nodes.filter(node => {
      const caption = node.closest('.output')?.nextElementSibling;
      return !(caption?.matches('.caption') && caption.textContent.trim());
    }).map(node => node.alt ?? node.textContent.slice(0, 100))""")


def folded_plumbing(tab):
    code = tab.page.locator(".cell_input:visible").all_inner_texts()
    return [text[:100] for text in code if re.search(r"\bplt\.|^(from \S+ )?import ", text, re.MULTILINE)]


def leaks(text):
    """Return the log lines and local paths in ``text``."""
    text = re.sub(r"base64,[\w+/=]+", "", text)
    return re.findall(f"(?:{_LOG_LINE}|{_LOCAL_PATH}|{_CHECKOUT}).{{0,60}}", text, re.MULTILINE)


def noise(tab):
    return leaks(tab.page.locator("article").text_content())


def foreign_requests(tab):
    return tab.foreign_requests


def failed_requests(tab):
    return tab.failed_requests


def script_errors(tab):
    return tab.script_errors


# The last three see what the others have set off.
CHECKS = [maths, raw_markup, links, sliders, overflow, alt_text, captions, folded_plumbing, noise]
CHECKS += [foreign_requests, failed_requests, script_errors]


def find_faults(tab):
    return {check.__name__: faults for check in CHECKS if (faults := check(tab))}
