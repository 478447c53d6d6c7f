"""OME-XML: which images a TIFF file takes part in, and what is said of them.

tifffile finds the planes. It is given the XML of one image at a time, because it would otherwise
open every file of a plate, and leave out images without saying which.
"""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import tifffile

from ..core.validation import InputError
from .stored import RECORD_KEY, Record
from .units import Measure

COMPANION_ENDING = ".ome"


@dataclass(frozen=True)
class OmeImage:
    """An image, the ``files`` of its planes in their order, and the ``uuid`` of the first."""

    root: Element
    element: Element
    files: tuple[Path, ...]
    uuid: str | None
    key: int
    number: int | None

    @property
    def pixels(self) -> Element:
        return self.element.findall("{*}Pixels")[0]

    @property
    def xml(self) -> str:
        """The XML of this image alone, as if its first file held it."""
        root = Element(self.root.tag, {"UUID": self.uuid} if self.uuid else {})
        root.extend([self.element, *self.root.findall("{*}StructuredAnnotations")])
        return ElementTree.tostring(root, encoding="unicode")

    @property
    def measures(self) -> dict[str, Measure]:
        fields = {role: (f"PhysicalSize{role}", "µm") for role in "ZYX"}
        return {
            role: (float(self.pixels.attrib[name]), self.pixels.get(f"{name}Unit", usual_unit))
            for role, (name, usual_unit) in (fields | {"T": ("TimeIncrement", "s")}).items()
            if name in self.pixels.attrib
        }

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(channel.get("Name", "") for channel in self.pixels.findall("{*}Channel"))


def record_in(root: Element) -> Record:
    return json.loads(root.findtext(f".//{{*}}M[@K='{RECORD_KEY}']") or "{}")


def xml_in(path: Path) -> Element | None:
    """The OME-XML of a companion file or a TIFF; None if it has none."""
    if path.suffix.lower() == COMPANION_ENDING:
        return ElementTree.parse(path).getroot()
    with tifffile.TiffFile(path) as tiff:
        return ElementTree.fromstring(tiff.ome_metadata) if tiff.ome_metadata else None


def companion_of(path: Path, root: Element) -> Path | None:
    """The file that holds this one's metadata, if it does not itself."""
    pointer = root.find("{*}BinaryOnly")
    return None if pointer is None else path.parent / pointer.attrib["MetadataFile"]


def _locations(
    path: Path, root: Element, own: str | None, is_holder: bool
) -> dict[str | None, Path]:
    """The file of each UUID. That at ``path`` is known by its ``own`` UUID, if it was renamed."""
    named = {
        entry.text: path.parent / entry.attrib["FileName"]
        for entry in root.iterfind(".//{*}TiffData/{*}UUID[@FileName]")
    }
    if path.suffix.lower() == COMPANION_ENDING:
        return named
    if own not in named:
        # XML that names a single file can only mean the one that holds it.
        is_alone = len(named) == 1 and is_holder
        return dict.fromkeys(named, path) if is_alone else named
    other = named.get(own, path)
    # Some programs copy the XML into each file as it is, with the first one's UUID.
    if other != path and path in named.values() and other.exists():
        theirs = xml_in(other)
        if theirs is not None and theirs.get("UUID") == own:
            return named
    # A file that has taken another's name does not hold that one's planes.
    lost = path.with_name(f"the original {path.name}")
    return {uuid: lost if file == path else file for uuid, file in named.items()} | {own: path}


def _plane_uuids(image: Element) -> list[str | None]:
    entries = image.findall("{*}Pixels/{*}TiffData")
    entries.sort(key=lambda entry: [int(entry.get(f"First{role}", 0)) for role in "TCZ"])
    return list(dict.fromkeys(entry.findtext("{*}UUID") for entry in entries))


def ome_images(path: Path, root: Element, own: str | None, holder: Path) -> list[OmeImage]:
    """All images of ``root``, the XML in ``holder``, seen from ``path`` with its ``own`` UUID."""
    locations = _locations(path, root, own, holder == path) | {None: holder}
    described = root.findall("{*}Image/{*}Pixels")
    # Without any TiffData, a single image is in the file's pages, in order.
    is_tiff = holder.suffix.lower() != COMPANION_ENDING
    if is_tiff and len(described) == 1 and root.find(".//{*}TiffData") is None:
        ElementTree.SubElement(described[0], described[0].tag.replace("Pixels", "TiffData"))
    found = []
    for key, element in enumerate(root.findall("{*}Image")):
        if uuids := _plane_uuids(element):
            # A UUID without a name can only be looked for in the file that gives it.
            files = tuple(dict.fromkeys(locations.get(uuid, holder) for uuid in uuids))
            found.append((element, files, uuids[0], key))
    if not found and path.suffix.lower() == COMPANION_ENDING:
        raise InputError(f"{path.name} names no TIFF file.")
    totals, seen, images = Counter(files[0] for _, files, _, _ in found), Counter[Path](), []
    for element, files, uuid, key in found:
        number = seen[files[0]] if totals[files[0]] > 1 else None
        seen[files[0]] += 1
        images.append(OmeImage(root, element, files, uuid, key, number))
    return images
