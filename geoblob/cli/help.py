"""What help shows beside an option: the word for its value, and never a Python type such as `<bool>`."""

from typing import Any

from typer.core import TyperArgument, TyperOption


def _value_of(option: TyperOption, ctx: Any) -> str | None:
    if option.is_flag:
        return None
    if option.metavar:
        return option.metavar
    kind = option.display_type(ctx).strip("<>")
    if "|" in kind:  # a choice
        return kind.removeprefix("list[").removesuffix("]")
    return "N" if kind.startswith("int") else option.opts[0].rpartition("-")[2].upper()


def _nothing(parameter: TyperArgument | TyperOption, ctx: Any = None) -> None:
    return None


def hide_types() -> None:
    """Typer has no setting for this, and it makes every parameter itself, `--help` too. So its classes are changed."""
    TyperOption.display_type_rich = _value_of  # type: ignore[method-assign, assignment]
    TyperArgument.display_type_rich = _nothing  # type: ignore[method-assign, assignment]
    for kind in (TyperOption, TyperArgument):
        kind._get_number_range_help_str = _nothing  # type: ignore[method-assign, assignment]
