"""Small scenes, and files in the layouts that the OME specifications describe."""

import numpy as np
import tifffile
import zarr

SIDE = 32
QUICK = ("--classes", 2, "--psf", "none")


def block(*planes, level=100, seed=0):
    """A bright square of 16 x 16 pixels in every plane, on a background at ``level``."""
    image = np.random.default_rng(seed).normal(level, 5, (*planes, SIDE, SIDE))
    image[..., 8:24, 8:24] += 200
    return image.round().astype("uint16")


def uuid(number):
    return f"urn:uuid:00000000-0000-0000-0000-{number:012d}"


def document(own, body):
    namespace = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0"?><OME xmlns="{namespace}" UUID="{own}">{body}</OME>'


def write_set(folder, images, along="Z", metadata="each"):
    """Each image is its pixel size and a list of (file name, plane).

    The XML is in "each" file, the "same" in each down to its UUID, in a "companion" that the files
    point to, or in a companion of "plain" files.
    """
    names = list(dict.fromkeys(name for _, planes in images for name, _ in planes))
    pages, body = {name: [] for name in names}, ""
    for number, (pixel, planes) in enumerate(images):
        sizes = {"Z": 1, "T": 1, along: len(planes)}
        body += (
            f'<Image ID="Image:{number}" Name="site {number}"><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="{SIDE}" SizeY="{SIDE}" SizeC="1" SizeZ="{sizes["Z"]}" '
            f'SizeT="{sizes["T"]}" PhysicalSizeZ="2" PhysicalSizeX="{pixel}" '
            f'PhysicalSizeY="{pixel}">'
        )
        for place, (name, plane) in enumerate(planes):
            body += (
                f'<TiffData First{along}="{place}" IFD="{len(pages[name])}" PlaneCount="1">'
                f'<UUID FileName="{name}">{uuid(names.index(name))}</UUID></TiffData>'
            )
            pages[name].append(plane)
        body += "</Pixels></Image>"
    if metadata in ("companion", "plain"):
        (folder / "set.companion.ome").write_text(document(uuid(99), body))
        body = f'<BinaryOnly MetadataFile="set.companion.ome" UUID="{uuid(99)}"/>'
    for number, name in enumerate(names):
        xml = None if metadata == "plain" else document(uuid(number * (metadata != "same")), body)
        with tifffile.TiffWriter(folder / name, ome=False) as writer:
            for place, page in enumerate(pages[name]):
                writer.write(page, description=None if place else xml, metadata=None)


def write_positions(folder, metadata="each"):
    """Three stacks, with backgrounds of 1000, 2000 and 3000 and pixels of 0.1, 0.2 and 0.3."""
    images = [
        (n / 10, [(f"Pos{n}.ome.tif", plane) for plane in block(5, level=1000 * n)])
        for n in (1, 2, 3)
    ]
    write_set(folder, images, metadata=metadata)


def space(names):
    return [{"name": name, "type": "space", "unit": "micrometer"} for name in names]


def write_zarr(path, data, names, *steps, version="0.5"):
    group = zarr.open_group(path, mode="a")
    group.create_array("0", data=np.ascontiguousarray(data))
    multiscale = {"axes": space(names)}
    if version.startswith("0.6"):
        systems = [{"name": "other", "axes": space("abc")}, {"name": "own", "axes": space(names)}]
        multiscale = {"coordinateSystems": systems}
        steps = [{"type": "sequence", "transformations": steps, "output": {"name": "own"}}]
    multiscale["datasets"] = [{"path": "0", "coordinateTransformations": steps}]
    group.attrs["ome"] = {"version": version, "multiscales": [multiscale]}
    return path


def scale(*sizes):
    return {"type": "scale", "scale": sizes}
