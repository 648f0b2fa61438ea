"""Running the manual's commands."""

import re
import shlex

from tests.support.machine import ROOT


def commands_in(page, heading):
    """The words of each line in the shell blocks under that heading."""
    section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##|\Z)", (ROOT / "docs" / page).read_text(), re.M | re.S)
    blocks = re.findall(r"```sh\n(.*?)```", section[1], re.S)
    assert blocks, heading
    return [shlex.split(line, comments=True) for block in blocks for line in block.splitlines()]


def filled_in(words, places):
    """With each of the manual's example paths and addresses replaced."""
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return [re.sub(pattern, lambda found: str(places[found[0]]), word) for word in words]
