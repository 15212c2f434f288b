"""Each reader gives the values and the spacing that were written."""

import gzip
import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from label_files import SPACING, TARGET, square, write, write_nifti, write_picture
from PIL import Image, PngImagePlugin
from pytest import approx

from seg_lightning_metrics import InputError
from seg_lightning_metrics.files.read import read_image, read_volume
from seg_lightning_metrics.files.scoring.greys import looks_like_a_scan, stray_greys

TWO_CHANNELS = np.stack([TARGET == 1, TARGET == 2]).astype(np.uint8)
IMAGEJ = {"imagej": True, "resolution": (1 / 1.25, 1 / 0.75)}


def assert_read(path, values, spacing=None, channels=False):
    volume = read_volume(Path(path))
    np.testing.assert_array_equal(volume.array, values if channels else values[None])
    assert volume.grid.spacing is None if spacing is None else volume.grid.spacing == approx(spacing, rel=1e-5)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (TARGET > 0, {}),
        (TARGET[0] > 0, {}),
        (TARGET[0], {"photometric": "miniswhite"}),
        (TARGET.astype(np.int64), {}),
        (TARGET, {"compression": "lzw"}),
        (TARGET.astype(np.uint16), {"byteorder": ">", "bigtiff": True}),
        (TARGET[:3], {"photometric": "rgb", "planarconfig": "separate"}),  # tifffile's default for three slices
        (TARGET, {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}}),  # as ImageJ saves large stacks
    ],
)
def test_a_tiff_gives_its_stored_values(values, options):
    tifffile.imwrite("a.tif", values, **options)
    assert_read("a.tif", values)


def test_a_tiff_written_slice_by_slice():
    for plane in TARGET:
        tifffile.imwrite("a.tif", plane, append=True)
    assert_read("a.tif", TARGET)


@pytest.mark.parametrize("name", ["pyramid.tif", "pyramid.ome.tif"])
def test_a_pyramid_gives_its_full_resolution(name):
    with tifffile.TiffWriter(name) as writer:
        writer.write(square(), tile=(16, 16), subifds=1 if "ome" in name else None)
        writer.write(square()[::2, ::2], tile=(16, 16), subfiletype=1)
    assert_read(name, square())


def test_the_channels_of_a_hyperstack_are_not_slices():
    metadata = {"axes": "ZCYX", "spacing": 2.5, "unit": "mm"}
    tifffile.imwrite("a.tif", TWO_CHANNELS.swapaxes(0, 1), metadata=metadata, **IMAGEJ)
    assert_read("a.tif", TWO_CHANNELS, SPACING, channels=True)
    tifffile.imwrite("a.ome.tif", TWO_CHANNELS, metadata={"axes": "CZYX"})
    assert_read("a.ome.tif", TWO_CHANNELS, channels=True)


@pytest.mark.parametrize(("axes", "words"), [("TZYX", "time series"), ("QQYX", "which axis holds channels")])
def test_a_tiff_with_other_axes_is_refused(axes, words):
    tifffile.imwrite("a.tif", TWO_CHANNELS, metadata={"axes": axes})
    with pytest.raises(InputError, match=words):
        read_volume(Path("a.tif"))


def test_tiff_spacing_from_ome_and_from_a_json_file():
    sizes = {"PhysicalSizeX": 1250, "PhysicalSizeY": 750, "PhysicalSizeZ": 2.5, "PhysicalSizeZUnit": "mm"}
    tifffile.imwrite("a.ome.tif", TARGET, metadata={"axes": "ZYX", **sizes})
    assert_read("a.ome.tif", TARGET, SPACING)
    tifffile.imwrite("b.tif", TARGET)
    Path("b.json").write_text(json.dumps({"spacing": SPACING}))
    assert_read("b.tif", TARGET, SPACING)
    Path("b.json").write_text('{"spacing": [1, 0, 1]}')
    with pytest.raises(InputError, match="b.json gives no spacing"):
        read_volume(Path("b.tif"))


@pytest.mark.parametrize(
    "options",
    [
        {"resolution": (220, 220), "resolutionunit": "inch"},
        {"resolution": (28.35, 28.35), "resolutionunit": "centimeter"},
        {"resolution": (330, 330), "imagej": True, "metadata": {"unit": "inch"}},
        {"resolution": (118.11, 118.11), "imagej": True, "metadata": {"unit": "cm"}},
    ],
)
def test_a_print_resolution_is_no_spacing(options):
    tifffile.imwrite("a.tif", square(), **options)
    assert_read("a.tif", square())


@pytest.mark.parametrize("writer", ["plain", "imagej", "ome", "pillow"])
def test_a_tiff_that_was_cut_short_is_never_read_in_part(writer):
    path = Path("a.tif")
    if writer == "pillow":
        write_picture(path, TARGET[0], save_all=True, append_images=list(map(Image.fromarray, TARGET[1:])))
    else:
        tifffile.imwrite(path, TARGET, imagej=writer == "imagej", ome=writer == "ome", metadata={"axes": "ZYX"})
    data = path.read_bytes()
    for length in range(8, len(data), 37):
        path.write_bytes(data[:length])
        try:
            assert_read(path, TARGET)
        except InputError as error:
            assert "cut short" in str(error)


@pytest.mark.parametrize("ending", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("levels", [(0, 128, 255), (0, 255, 255), (255, 1, 0)])
def test_a_palette_of_greys_gives_the_greys(ending, levels):
    greys = np.array(levels, np.uint8)[TARGET[0]]
    palette, indices = np.unique(~greys, return_inverse=True)  # the brightest grey gets index 0
    picture = Image.fromarray(indices.reshape(greys.shape).astype(np.uint8))
    picture.putpalette((~palette).repeat(3).tolist())
    picture.save(f"a.{ending}")
    assert_read(f"a.{ending}", greys)


def test_a_png_gives_its_stored_greys_whatever_it_says_about_display():
    gamma = PngImagePlugin.PngInfo()
    gamma.add(b"gAMA", (20_000).to_bytes(4, "big"))
    for options in ({"pnginfo": gamma}, {"transparency": 0}):
        assert_read(write_picture("a.png", TARGET[0] * 100, **options), TARGET[0] * 100)
    path = write_picture("cut.png", TARGET[0])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="cut short"):
        read_volume(path)


def test_a_palette_of_colours_gives_the_indices_even_where_only_greys_are_used():
    image = Image.fromarray(square() * 2).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0, 128, 128, 128])
    image.save("a.png")
    assert_read("a.png", square() * 2)


def test_stray_greys_are_told_from_many_labels():
    rows, columns = np.ogrid[:200, :220]
    disc = Image.fromarray(((rows - 90) ** 2 + (columns - 100) ** 2 < 60**2).astype(np.uint8) * 255)
    disc.save("lossy.jpg", quality=95)
    Image.open("lossy.jpg").save("copy.png")
    disc.resize((110, 100), Image.Resampling.BOX).save("smaller.png")
    disc.resize((880, 800), Image.Resampling.BILINEAR).save("larger.png")
    for name in ("lossy.jpg", "copy.png", "smaller.png", "larger.png"):
        assert stray_greys(read_image(Path(name)))
        assert not looks_like_a_scan(read_image(Path(name)))
    cells = np.arange(256, dtype=np.uint8).reshape(16, 16).repeat(4, axis=0).repeat(5, axis=1)
    with_void = np.where(TARGET[0] == 2, 255, np.random.default_rng(0).integers(6, size=(9, 11))).astype(np.uint8)
    for labels in (cells, with_void):
        assert not stray_greys(read_image(write_picture("labels.png", labels)))
        assert not looks_like_a_scan(read_image(Path("labels.png")))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (nibabel.MGHImage, "a.mgz"),
        (nibabel.MGHImage, "a.mgh"),
        (nibabel.AnalyzeImage, "a.img"),
        (nibabel.AnalyzeImage, "a.hdr"),
        (nibabel.Spm2AnalyzeImage, "a.img.gz"),
        (nibabel.Nifti1Pair, "a.img"),
        (nibabel.Nifti2Image, "a.nii"),
    ],
)
def test_freesurfer_analyze_and_other_nifti_files(kind, name):
    affine = np.array([[0, 0, 2.5, 3], [-1.25, 0, 0, 4], [0, 0.75, 0, 5], [0, 0, 0, 1]])
    nibabel.save(kind(TARGET.T.astype(np.int16), affine), name)
    assert_read(name, TARGET, SPACING)
    grid = read_volume(Path(name)).grid
    assert grid.placed == (kind is not nibabel.AnalyzeImage)
    if grid.placed:
        assert grid.affine[:, [2, 1, 0, 3]] == approx(affine, abs=1e-5)


def test_half_of_an_analyze_pair():
    nibabel.save(nibabel.AnalyzeImage(TARGET.T, np.eye(4)), "a.img")
    Path("a.hdr").unlink()
    with pytest.raises(InputError, match="a.hdr is missing"):
        read_volume(Path("a.img"))


@pytest.mark.parametrize(
    ("fields", "spacing"),
    [
        ({"pixdim": [0, 1.25, 0.75, 2.5, 0, 0, 0, 0]}, SPACING),
        ({"pixdim": [1, -1.25, 0.75, -2.5, 0, 0, 0, 0]}, SPACING),
        ({"vox_offset": 0}, SPACING),
        ({"sform_code": 99, "srow_x": [0, 0, 0, 0]}, SPACING),
        ({"pixdim": [1, 1.25, 0.75, 0, 0, 0, 0, 0]}, None),
    ],
)
def test_nifti_headers_that_need_a_repair(fields, spacing, caplog):
    path = write_nifti("a.nii", TARGET, qform_code=1, sform_code=0)
    data = path.read_bytes()
    header = nibabel.Nifti1Header(data[:348])
    header["qform_code"] = 1
    header["sform_code"] = 0
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + data[348:])
    assert_read(path, TARGET, spacing)
    assert not caplog.text


@pytest.mark.parametrize(
    ("lines", "mm_per_unit"),
    [
        ('spacings: 1.25 0.75 2.5 1\nunits: "" "" "" "ms"', 1),
        ('spacings: 1.25 0.75 2.5 1\nunits: "mm" "mm" "mm" "s"', 1),
        ('spacings: 1.25 0.75 2.5 nan\nunits: "um" "um" "um" ""', 1e-3),
        ('space: LPS\nspace directions: (1.25,0,0) (0,0.75,0) (0,0,2.5) none\nunits: "" "" "" "ms"', 1),
        (
            'space: LPS\nspace directions: (1.25,0,0) (0,0.75,0) (0,0,2.5) none\nunits: "" "" "" "ms"\n'
            'space units: "cm" "cm" "cm"',
            10,
        ),
    ],
)
def test_only_the_axes_in_space_give_the_unit_of_a_4d_nrrd(lines, mm_per_unit):
    header = "NRRD0005\ntype: uchar\ndimension: 4\nsizes: 11 9 6 2\nkinds: domain domain domain list\nencoding: raw\n"
    Path("a.nrrd").write_bytes(f"{header}{lines}\n\n".encode() + TWO_CHANNELS.tobytes())
    assert_read("a.nrrd", TWO_CHANNELS, np.multiply(SPACING, mm_per_unit), channels=True)


def test_the_label_table_in_a_nifti_header():
    path = write_nifti("a.nii.gz", TARGET, names={0: "???", 1: "liver", 2: "kidney & cyst"})
    assert read_volume(path).label_names == {1: "liver", 2: "kidney & cyst"}


def test_a_sound_file_is_named_and_not_called_damaged():
    nifti = write("good.nii", TARGET, compress=False).read_bytes()
    sitk.WriteImage(sitk.GetImageFromArray(TARGET), "a.vtk")
    np.save("objects.npy", {"masks": TARGET})
    colours = np.zeros(TARGET.shape, [("R", "u1"), ("G", "u1"), ("B", "u1")])
    nibabel.save(nibabel.Nifti1Image(colours, np.eye(4)), "colours.nii")
    Path("plain.nii.gz").write_bytes(nifti)
    Path("packed.nii").write_bytes(gzip.compress(nifti))
    Path("pointer.nii.gz").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("picture.nrrd").write_bytes(write_picture("a.png", square()).read_bytes())
    for name, words in {
        "a.vtk": "unsupported format '.vtk'",
        "objects.npy": "Python objects",
        "colours.nii": "colours",
        "plain.nii.gz": "uncompressed NIfTI.*end in .nii",
        "packed.nii": "gzip.*end in .nii.gz",
        "pointer.nii.gz": "git lfs pull",
        "picture.nrrd": "is PNG",
    }.items():
        with pytest.raises(InputError, match=words) as caught:
            read_volume(Path(name))
        assert "damaged" not in str(caught.value)
