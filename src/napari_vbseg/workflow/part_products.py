"""The files that a batch makes of an inspected part."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ..core.records import not_default
from ..core.saving import new_file
from ..core.validation import InputError
from ..files.picture import Picture
from ..measure.inspection.wording import with_unknowns
from ..measure.report.provenance import Provenance
from ..measure.tables import write_csv
from .findings import Findings, Product, Requests, picture_product
from .frames import Frame, frame_name, stacked
from .inspecting import InspectionOptions
from .inspection import joined_defects, joined_tables
from .measurements import (
    measuring_scale,
)

EMPTY_REPORT = "<!doctype html><title>No porosity</title><p>This frame is all masked or missing."


def _defects(kind: str, findings: Findings, path: Path) -> None:
    joined_defects(findings.inspected, kind, findings.classes, findings.series).to_csv(path)


def _table(read: Callable[[Any], pd.DataFrame], settings: Any) -> Product:
    """A table of all frames, which ``read`` takes from the `Inspection` of each."""

    def write(findings: Findings, path: Path) -> None:
        tables = {frame: read(own) for frame, own in findings.inspected.items()}
        table = joined_tables(tables, findings.classes, findings.series)
        write_csv(table.assign(unit=measuring_scale(findings.classes)["unit"]), path)

    return Product(write, settings)


def _report(frame: Frame, findings: Findings, path: Path) -> None:
    found, requests = findings.inspected.get(frame), findings.requests
    if not (found and found.porosity):
        with new_file(path) as temporary:
            temporary.write_text(EMPTY_REPORT, encoding="utf-8")
        return
    name = f"{findings.source.title} {frame_name(findings.classes, frame)}".strip()
    found.report(
        findings.annotations,
        title=f"{'Inspection' if found.verdict else 'Porosity'} of {name}",
        part_number=requests.part_number,
        operator=requests.operator,
        input=Provenance.of(found.porosity, findings.source.title, findings.checksum),
        notes=findings.series.picture.notes,
    ).save(path)


def _surface(frame: Frame, findings: Findings, path: Path) -> None:
    if (found := findings.inspected.get(frame)) and found.surface:
        found.surface.save(path)


def _thickness_map(findings: Findings) -> Picture:
    maps = {f: own.thickness.map for f, own in findings.inspected.items() if own.thickness}
    return stacked(maps, findings.classes)


def _refuse_unsuitable(picture: Picture, options: InspectionOptions) -> None:
    """Before the image is solved, which may take hours."""
    if options.limits:
        options.limits.in_unit(measuring_scale(picture)["unit"])
    if options.surface and picture.size("Z") == 1:
        raise InputError("A surface needs a 3-D volume.")


def part_products(
    picture: Picture, frames: list[Frame], options: InspectionOptions, requests: Requests
) -> dict[str, Product]:
    """Each file depends only on its own options, so that a rerun can add others."""
    _refuse_unsuitable(picture, options)
    products, pores = {}, options.for_porosity
    walls = pores | {"material": options.material, "filled": options.has_porosity}
    if options.has_porosity:
        for kind in ("pores", "inclusions"):
            products[f"{kind}.csv"] = Product(partial(_defects, kind), pores)
        products["profile.csv"] = _table(
            lambda own: with_unknowns(own.porosity.profile, own.porosity), pores
        )
    if options.has_thickness:
        products[f"thickness{requests.ending}"] = picture_product(
            "thickness", _thickness_map, settings=walls
        )
        products["thinnest.csv"] = _table(lambda own: own.thickness.thinnest, walls)
        products["thickness.csv"] = _table(lambda own: own.thickness.histogram, walls)
    if options.limits:
        judged = walls | {"limits": asdict(options.limits)}
        products["verdict.csv"] = _table(lambda own: own.verdict.table, judged)
        products["critical.csv"] = _table(lambda own: own.verdict.critical, judged)
    record = {name: own for name in ("part_number", "operator") if (own := getattr(requests, name))}
    reported = not_default(replace(options, surface=None)) | record
    for frame in frames:
        place = f"_t{frame.time}_c{frame.channel}" * (len(frames) > 1)
        if options.surface:
            meshed = [options.material, options.pore_classes]
            products[f"surface{place}.{options.surface}"] = Product(
                partial(_surface, frame), meshed
            )
        if requests.report:
            products[f"report{place}.html"] = Product(partial(_report, frame), reported)
    return products
