"""The ``vbseg`` command. It loads Qt only to open the demo."""

from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from . import demo, scans, solvers


def _without_types(params: list[Any]) -> list[Any]:
    """Python's names for types, such as <bool>, say nothing to the user of a command."""
    for option in (own for own in params if isinstance(own, TyperOption)):
        option.metavar = "" if option.is_flag else "VALUE"
    return params


class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


app = typer.Typer(
    cls=_Group,
    help="Bayesian restoration and segmentation of blurred, noisy images.",
    add_completion=False,
    no_args_is_help=True,
)
for command in (
    solvers.segment,
    solvers.deconvolve,
    solvers.myopic,
    solvers.denoise,
    solvers.unmix,
    scans.reconstruct,
    demo.demo,
):
    app.command(cls=_Command)(command)
