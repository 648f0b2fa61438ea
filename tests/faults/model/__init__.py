"""Random histories of a real pair: `steps` draws one, `player` carries it out, and `expected` says what must hold."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.player")
