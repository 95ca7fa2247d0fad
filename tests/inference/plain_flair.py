"""The manual's code for plain Flair, so that the tests run what users read."""

import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs" / "using-a-model.md").read_text(encoding="utf-8")

_names = {}
exec(re.search(r"^from flair.data import DataPair.*?(?=```)", MANUAL, re.MULTILINE | re.DOTALL)[0], _names)
pair_for_plain_flair = _names["pair_for_plain_flair"]
