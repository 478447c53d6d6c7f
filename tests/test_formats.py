"""The optional formats, in files that their libraries write, and the headers of raw volumes."""

import struct
import sys
from pathlib import Path
from types import SimpleNamespace as Stub

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_vbseg as vb
from napari_vbseg.files.raw import RAW_TYPES

mrcfile, nibabel, pydicom, czi = map(
    pytest.importorskip, ("mrcfile", "nibabel", "pydicom", "pylibCZIrw.czi")
)

# Time, channel, z, y, x.
DATA = np.random.default_rng(0).integers(0, 4000, (2, 3, 4, 10, 12), np.uint16)
VOLUME = DATA[0, 0]


@pytest.fixture(params=["loaded", "lazy"])
def held(request, monkeypatch):
    if request.param == "lazy":
        monkeypatch.setattr("napari_vbseg.files.vendors.planes.PIECE_BYTES", 0)
        monkeypatch.setattr("napari_vbseg.files.vendors.planes.BLOCK_BYTES", 3 * VOLUME[0].nbytes)


def assert_picture(picture, data, axes, spacing, unit):
    assert (picture.axes, picture.unit) == (axes, unit)
    assert picture.stated_spacing == spacing
    assert np.array_equal(np.asarray(picture.data), data)


def write_czi(path):
    with czi.create_czi(str(path), compression_options="zstd1:") as file:
        for scene, t, c, z in np.ndindex(2, *DATA.shape[:3]):
            plane = {"T": t, "C": c, "Z": z}
            file.write(DATA[t, c, z] + np.uint16(scene), (50 * scene, 7), plane, scene=scene)
        names = dict(enumerate(["DAPI", "GFP", "Cy5"]))
        file.write_metadata(channel_names=names, scale_x=1e-7, scale_y=2e-7, scale_z=5e-7)
    lens = "<LensNA>1.2</LensNA><ImmersionRefractiveIndex>1.33</ImmersionRefractiveIndex>"
    instrument = f"<Instrument><Objectives><Objective>{lens}</Objective></Objectives></Instrument>"
    light = "<EmissionWavelength>461</EmissionWavelength>"
    light += "<AcquisitionMode>LaserScanningConfocalMicroscopy</AcquisitionMode>"
    with czi.edit_czi(str(path)) as file, file.edit_session() as metadata:
        xml = metadata.get_xml().replace("</Information>", f"{instrument}</Information>")
        metadata.set_xml(xml.replace("</Channel>", f"{light}</Channel>", 1))


def test_czi(tmp_path, held):
    write_czi(tmp_path / "a.czi")
    picture = vb.read_picture(tmp_path / "a.czi", series=1)
    assert_picture(picture, DATA + 1, "TCZYX", (0.5, 0.2, 0.1), "micrometer")
    assert picture.channel_names == ("DAPI", "GFP", "Cy5")
    assert picture.optics == (1.2, 1.33, (461, None, None), True, None)


def test_the_colours_of_a_czi_are_red_green_and_blue(tmp_path):
    colours = np.moveaxis(VOLUME[:3], 0, -1).astype(np.uint8)
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(np.ascontiguousarray(colours[..., ::-1]))
    picture = vb.read_picture(tmp_path / "a.czi")
    assert picture.rgb and picture.spacing is None and np.array_equal(picture.data, colours)


def write_lif(path, data):
    """No library writes LIF. This is two stage positions of a stack of two channels."""

    def block(text, *sizes):
        head = b"".join(struct.pack("<BQ", 0x2A, size) for size in sizes)
        body = head + struct.pack("<BI", 0x2A, len(text)) + text.encode("utf-16-le")
        return struct.pack("<II", 0x70, len(body)) + body

    axes = zip((10, 3, 2, 1), (0, 2, 3, 4), (1, 5e-7, 2e-7, 1e-7), strict=True)
    dimensions = "".join(
        f'<DimensionDescription DimID="{n}" NumberOfElements="{data.shape[axis]}" Origin="0" '
        f'Length="{step * (data.shape[axis] - 1)}" Unit="m" BitInc="0" '
        f'BytesInc="{data.strides[axis]}"/>'
        for n, axis, step in axes
    )
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" LUTName="{name}" Min="0" '
        f'Max="1" NameOfMeasuredQuantity="" Unit="" IsLUTInverted="0" BitInc="0" '
        f'BytesInc="{n * data.strides[1]}"/>'
        for n, name in enumerate(["Blue", "Red"])
    )
    detectors = "".join(f'<Detector Channel="{n}" IsActive="{n % 2}"/>' for n in (1, 2, 3))
    bands = "".join(
        f'<MultiBand Channel="{n}" LeftWorld="{n + 3}00" RightWorld="{n + 3}40"/>'
        for n in (1, 2, 3)
    )
    xml = f"""<LMSDataContainerHeader Version="2"><Element Name="stack"><Data><Image>
        <ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}</Dimensions>
        </ImageDescription><Attachment Name="HardwareSetting"><ATLConfocalSettingDefinition
        NumericalAperture="1.3" RefractionIndex="1.46" PinholeAiry="0.9"><Spectro>{bands}</Spectro>
        <DetectorList>{detectors}</DetectorList></ATLConfocalSettingDefinition></Attachment>
        </Image></Data><Memory Size="{data.nbytes}" MemoryBlockID="MemBlock_1"/></Element>
        </LMSDataContainerHeader>"""
    path.write_bytes(block(xml) + block("MemBlock_1", data.nbytes) + data.tobytes())


def test_lif(tmp_path, held):
    write_lif(tmp_path / "a.lif", DATA[:, :2].copy())
    assert vb.list_series(tmp_path / "a.lif") == ["stack M0", "stack M1"]
    picture = vb.read_picture(tmp_path / "a.lif", series="stack M1")
    assert_picture(picture, DATA[1, :2], "CZYX", (0.5, 0.2, 0.1), "micrometer")
    assert picture.optics == (1.3, 1.46, (420, 620), True, 0.9)


class Nd2File:
    """No library writes ND2, so this stands in for an open file: positions, z, channels."""

    sizes, dtype, experiment = dict(zip("PZCYX", (2, 4, 3, 10, 12), strict=True)), DATA.dtype, ()
    lens = Stub(objectiveNumericalAperture=0.75, immersionRefractiveIndex=1.0, modalityFlags=[])

    def __init__(self, path):
        volume = Stub(axesCalibrated=(True, True, False))
        light = (Stub(name=name, emissionLambdaNm=500.0) for name in "abc")
        self.metadata = Stub(
            channels=[Stub(channel=x, microscope=self.lens, volume=volume) for x in light]
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def voxel_size(self):
        return 0.1, 0.2, 1.0

    def read_frame(self, number):
        return DATA[number // 4, :, number % 4]


def test_nd2(tmp_path, monkeypatch, held):
    monkeypatch.setattr("nd2.ND2File", Nd2File)
    (tmp_path / "a.nd2").write_text("stand-in")
    picture = vb.read_picture(tmp_path / "a.nd2", series=1)
    assert_picture(picture, DATA[1].swapaxes(0, 1), "ZCYX", (None, 0.2, 0.1), "micrometer")
    assert picture.optics == (0.75, 1, (500,) * 3, False, None)


@pytest.mark.parametrize("name", ["a.nii", "a.b.NII.GZ"])
def test_nifti(name, tmp_path):
    image = nibabel.Nifti1Image(DATA[:, 0].T, np.diag([-0.1, 0.2, 0.5, 1]))
    image.header.set_xyzt_units("micron", "msec")
    image.header.set_slope_inter(2, -5)
    image.to_filename(tmp_path / name)
    picture = vb.read_picture(tmp_path / name)
    assert_picture(picture, 2.0 * DATA[:, 0] - 5, "TZYX", (0.5, 0.2, 0.1), "micrometer")
    assert picture.interval == 0.001


def test_mrc(tmp_path):
    mrcfile.write(tmp_path / "a.mrc", VOLUME, voxel_size=(1.5, 2.5, 4))
    assert_picture(vb.read_picture(tmp_path / "a.mrc"), VOLUME, "ZYX", (4, 2.5, 1.5), "angstrom")


def write_dicom(path, values, **fields):
    header = pydicom.Dataset()
    header.set_pixel_data(values, "MONOCHROME2", 16)
    header.SOPClassUID, header.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
    header.update(fields)
    header.save_as(path, enforce_file_format=True)


def write_series(folder, **fields):
    """The planes are upright, and their names are not in the order of their places."""
    for name, z in zip("abcd", (2, 0, 3, 1), strict=True):
        place = {"ImagePositionPatient": [0, 0.5 * z, 0], "PixelSpacing": [0.2, 0.1]}
        turn = {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1], "SliceThickness": 9}
        write_dicom(
            folder / (name + fields.get("SeriesInstanceUID", "")),
            VOLUME[z],
            **place | turn | fields,
        )


def test_a_dicom_series_is_one_volume(tmp_path, held):
    write_series(tmp_path, RescaleSlope=2, RescaleIntercept=-1000)
    (tmp_path / "broken.dcm").write_text("no image")
    for path in (tmp_path, tmp_path / "c"):
        assert_picture(
            vb.read_picture(path), 2.0 * VOLUME - 1000, "ZYX", (0.5, 0.2, 0.1), "millimeter"
        )
    write_series(tmp_path, SeriesInstanceUID="1.2.4", SeriesDescription="second")
    assert vb.read_picture(tmp_path, series="second").data.dtype == np.uint16
    (tmp_path / "d").unlink()
    with pytest.raises(vb.InputError, match="not evenly spaced: a lies 1 mm from b"):
        vb.read_picture(tmp_path / "a")


def test_a_dicom_file_of_many_frames(tmp_path):
    def group(sequence, **fields):
        outer, inner = pydicom.Dataset(), pydicom.Dataset()
        inner.update(fields)
        outer.update({sequence: [inner]})
        return outer

    places = [group("PlanePositionSequence", ImagePositionPatient=[0, 0, -z]) for z in range(4)]
    shared = [group("PixelMeasuresSequence", PixelSpacing=[0.2, 0.1])]
    groups = {"PerFrameFunctionalGroupsSequence": places, "SharedFunctionalGroupsSequence": shared}
    write_dicom(tmp_path / "a.dcm", VOLUME, **groups)
    picture = vb.read_picture(tmp_path / "a.dcm")
    assert_picture(picture, VOLUME[::-1], "ZYX", (1, 0.2, 0.1), "millimeter")


def test_a_batch_takes_each_image_once(vbseg):
    write_series(Path("in"))
    nibabel.Nifti1Image(VOLUME[0].T, np.eye(4)).to_filename("in/flat.nii.gz")
    assert "2 done, 0 failed" in vbseg("denoise", "in", "-o", "out", "--prior", "icar")
    assert vb.read_picture("out/b_restored.ome.tif").spacing == (0.5, 0.2, 0.1)
    assert Path("out/flat_restored.ome.tif").exists()


@pytest.mark.parametrize(
    ("ending", "package"),
    [
        *[("czi", "pylibCZIrw.czi"), ("nd2", "nd2"), ("lif", "liffile")],
        *[("dcm", "pydicom"), ("nii", "nibabel"), ("mrc", "mrcfile")],
    ],
)
def test_damage_and_a_missing_package_are_named(ending, package, tmp_path, monkeypatch):
    (path := tmp_path / f"a.{ending}").write_bytes(b"no image" * 200)
    with pytest.raises(vb.InputError, match=r"damaged|cut short"):
        vb.read_picture(path)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(vb.InputError, match=r'pip install "\.\[formats\]"'):
        vb.read_picture(path)


def test_a_files_optics_fill_in_the_psf_form(viewer, dock, run, tmp_path):
    write_czi(tmp_path / "a.czi")
    viewer.open(tmp_path / "a.czi", plugin="napari-vbseg")
    widget = dock("Make PSF")
    assert "check them: Pinhole (AU), Emission (nm)" in widget.status.value
    run(widget)
    expected = vb.optical_psf(
        1.2, 0.461, (0.5, 0.2, 0.1), refractive_index=1.33, microscope="confocal"
    )
    assert viewer.layers[-1].data[0].max() == pytest.approx(expected.max())


VGI = """{volume1}
[representation]
size = 12 10 4
datatype = unsigned integer
bitsperelement = 8
[file1]
SkipHeader = 6
Size = 12 10 4
Name = D:\\scans\\a.vol
Datatype = float
BitsPerElement = 32
{volumeprimitive12}
[geometry]
resolution = 0.1 0.1 0.5
unit = mm
"""
MHD = """NDims = 3
DimSize = 12 10 4
ElementSpacing = 0.1 0.1 0.5
ElementType = MET_USHORT
BinaryDataByteOrderMSB = True
HeaderSize = -1
ElementDataFile = a.vol
"""
NHDR = """NRRD0004
type: short int
sizes: 12 10 4
space directions: (0.06,0.08,0) (-0.08,0.06,0) (0,0,0.5)
space units: "mm" "mm" "mm"
endian: little
encoding: raw
byte skip: 6
data file: ./a.vol
"""


def write_raw(folder, ending, text, dtype):
    (folder / "a.vol").write_bytes(b"header" + VOLUME.astype(dtype).tobytes())
    (folder / f"a.{ending}").write_text(text, newline="\r\n")


@pytest.mark.parametrize(
    "header", [("vgi", VGI, "<f4"), ("mhd", MHD, ">u2"), ("nhdr", NHDR, "<i2")]
)
def test_a_raw_volume_is_read_by_its_header(header, tmp_path):
    write_raw(tmp_path, *header)
    for name in ("a.vol", f"a.{header[0]}"):
        picture = vb.read_picture(tmp_path / name)
        assert_picture(picture, VOLUME, "ZYX", (0.5, 0.1, 0.1), "millimeter")


@given(st.sampled_from(RAW_TYPES))
def test_nrrd_names_every_type(tmp_path_factory, dtype):
    name = {"float32": "float", "float64": "double", "uint8": "unsigned char"}.get(
        dtype, f"{dtype}_t"
    )
    write_raw(
        folder := tmp_path_factory.mktemp("raw"), "nhdr", NHDR.replace("short int", name), dtype
    )
    assert vb.read_picture(folder / "a.vol").data.dtype == dtype


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (NHDR.replace("12 10 4", "12 10 5"), "a.nhdr does not fit.*would fit 4 slices"),
        (NHDR.replace("raw", "gzip"), "compressed"),
        (NHDR.replace("sizes", "size"), "lacks 'sizes'"),
        (NHDR.replace("12 10", "twelve 10"), "cannot be used"),
    ],
)
def test_a_wrong_header_is_refused_unless_the_layout_is_given(text, cause, tmp_path):
    write_raw(tmp_path, "nhdr", text, "<i2")
    with pytest.raises(vb.InputError, match=cause):
        vb.read_picture(tmp_path / "a.vol")
    given = vb.read_picture(tmp_path / "a.vol", raw=vb.RawLayout(VOLUME.shape, "int16", header=6))
    assert np.array_equal(given.data, VOLUME)


def test_the_ct_import_fills_itself_in(viewer, dock, run, tmp_path):
    write_raw(tmp_path, "vgi", VGI, "<f4")
    widget = dock("Import CT volume")
    widget.file.value = tmp_path / "a.vol"
    run(widget)
    (layer,) = viewer.layers
    assert np.array_equal(np.asarray(layer.data), VOLUME) and tuple(layer.scale) == (0.5, 0.1, 0.1)
    assert str(layer.units[0]) == "millimeter"
