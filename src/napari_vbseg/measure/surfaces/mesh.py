"""A closed mesh of triangles round a material."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from skimage.measure import marching_cubes, mesh_surface_area

from ...core.arrays import Floats, Integers, Shape
from ...core.saving import PathLike, new_file
from ...core.steps import Work
from ...core.validation import InputError
from ..label_volume import Classes
from ..passes import Patch, Tiling
from .level_set import FULL, LEVEL, with_level_set

MESH_SUFFIXES = (".stl", ".ply")


@dataclass(frozen=True)
class Surface:
    """The closed surface of some classes.

    Attributes
    ----------
    vertices
        (N, 3), as Z, Y and X in physical units. The first voxel's centre is at 0.
    faces
        (M, 3), the vertices of each triangle. With the columns of ``vertices`` in their order,
        the right-hand rule gives the outward normal.
    classes, unit
        The classes that it encloses, and the unit of length.
    """

    vertices: Floats
    faces: Integers
    classes: tuple[int, ...]
    unit: str

    @property
    def area(self) -> float:
        return float(mesh_surface_area(self.vertices, self.faces))

    @property
    def volume(self) -> float:
        """That of the material, without its cavities."""
        return float(np.linalg.det(self.vertices[self.faces]).sum() / 6)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write binary STL or PLY, by the path's ending, as X, Y and Z with outward normals."""
        from trimesh import Trimesh

        suffix = Path(path).suffix.lower()
        if suffix not in MESH_SUFFIXES:
            raise InputError(f"A surface is saved as .stl or .ply, which {path} is not.")
        # Reversing the axes mirrors the mesh, which would turn it inside out.
        mesh = Trimesh(self.vertices[:, ::-1], self.faces[:, ::-1], process=False)
        with new_file(path, overwrite) as temporary, temporary.open("wb") as file:
            mesh.export(file, file_type=suffix[1:])


def _triangles(shape: Shape, patch: Patch) -> tuple[Floats, Integers]:
    """Those of the cubes that start in the tile's core, in voxels."""
    tile = patch.tile
    field = patch.arrays["level_set"][tuple(slice(part.start, None) for part in tile.inner)]
    ends = [(int(p.start == 0), int(p.stop == n)) for p, n in zip(tile.core, shape, strict=True)]
    # Mirrored about the level beyond the image, so that the surface closes on the image's faces.
    beyond = np.pad(np.zeros(field.shape, bool), ends, constant_values=True)
    field = np.pad(field, ends, "edge")
    field[beyond] = np.minimum(field[beyond], FULL - field[beyond])
    if not field.min() < LEVEL < field.max():
        return np.zeros((0, 3)), np.zeros((0, 3), int)
    vertices, faces, *_ = marching_cubes(field, LEVEL, gradient_direction="ascent")
    corner = [part.start - before for part, (before, _) in zip(tile.core, ends, strict=True)]
    return vertices + np.array(corner, float), faces


def _welded(pieces: list[tuple[Floats, Integers]], shape: Shape) -> tuple[Floats, Integers]:
    """One mesh. A vertex is known by the edge or the cube in which it lies."""
    starts = np.cumsum([0, *(len(own) for own, _ in pieces)])
    vertices = np.concatenate([own for own, _ in pieces])
    faces = np.concatenate([own + start for (_, own), start in zip(pieces, starts, strict=False)])
    halves = (np.floor(vertices) + np.ceil(vertices) + 2).astype(int)
    keys = np.ravel_multi_index(tuple(halves.T), tuple(2 * size + 3 for size in shape))
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return vertices[first], numbers[faces]


def surface_of(tiling: Tiling, classes: Classes | None) -> Work[Surface]:
    outline = tiling.outline
    if outline.flat:
        raise InputError("A surface needs a 3-D volume. For a 2-D image, use contour_paths.")
    tiling, chosen = yield from with_level_set(tiling, classes)
    arrays = {"level_set": tiling.arrays["level_set"]}
    pieces = yield from tiling.run("Meshing", partial(_triangles, tiling.shape), arrays, halo=1)
    vertices, faces = _welded(pieces, tiling.shape)
    if not len(faces):
        raise InputError("The material is only specks of a voxel or two, which have no surface.")
    return Surface(vertices * outline.spacing, faces, chosen, outline.unit)
