"""Makes one HTML file of the report's data and the modules in this folder."""

import base64
import json
import string
from pathlib import Path
from typing import Any

from instdisc_jax.data import columns, labels, names
from instdisc_jax.data.sources.lists import ACTION_WORDS
from instdisc_jax.data.split import EVALUATION_SPLITS

# The page reads a list with the same words as the commands.
_WORDS = {
    "paths": columns.PATHS,
    "labels": columns.LABELS,
    "missing": labels.MISSING,
    "actions": ACTION_WORDS,
    "splits": names.SPLIT_WORDS,
    "heldOut": EVALUATION_SPLITS,
}


def render(data: dict[str, Any], thumbnails: list[str]) -> str:
    """Returns the page, with everything inlined."""
    folder, modules = Path(__file__).parent, {}
    for path in sorted(folder.glob("*.js")):  # An import map lets them stay modules, unbundled.
        code = base64.b64encode(path.read_bytes()).decode()
        modules[f"page/{path.name}"] = f"data:text/javascript;charset=utf-8;base64,{code}"
    return string.Template((folder / "page.html").read_text("utf-8")).substitute(
        css=(folder / "page.css").read_text("utf-8"),
        modules=json.dumps({"imports": modules}),
        # With no "<" in it, no name can end the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        words=json.dumps(_WORDS),
        thumbnails="\n".join(thumbnails),
    )
