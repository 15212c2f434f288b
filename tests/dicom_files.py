"""DICOM SEG and RTSTRUCT files on the grid of `label_files`."""

import highdicom
import numpy as np
import pydicom
from label_files import ORIGIN, SHAPE, SPACING, new_path
from pydicom.sr.codedict import codes
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian, RTStructureSetStorage

PATIENT_NAME = "Quixote^Alonso"
PATIENT_ID = "MRN-8675309"


def _dataset(storage_class, number, syntax=ExplicitVRLittleEndian):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update({"SOPClassUID": storage_class, "SOPInstanceUID": f"1.2.3.4.{number}", "StudyInstanceUID": "1.2.3"})
    dataset.update({"PatientName": PATIENT_NAME, "PatientID": PATIENT_ID, "FrameOfReferenceUID": "1.2.5"})
    for empty in ("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"):
        setattr(dataset, empty, "")
    return dataset


def _ct_slice(index):
    dataset = _dataset(CTImageStorage, index + 1)
    dataset.update({"Modality": "CT", "SeriesInstanceUID": "1.2.3.4", "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
    dataset.update({"PixelSpacing": list(SPACING[1:]), "SliceThickness": SPACING[0]})
    dataset.ImagePositionPatient = [*ORIGIN[:2], ORIGIN[2] + index * SPACING[0]]
    dataset.set_pixel_data(np.zeros(SHAPE[1:], np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
    return dataset


def write_seg(path, masks, kind="BINARY", without=()):
    """`masks` are pairs of a name and an array. Empty slices get no frame. `without` names measures to remove."""
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for number, (name, _) in enumerate(masks, start=1)
    ]
    values = np.stack([mask for _, mask in masks], axis=-1)
    segmentation = highdicom.seg.Segmentation(
        [_ct_slice(index) for index in range(SHAPE[0])],
        values.astype(np.float32 if kind == "FRACTIONAL" else np.uint8),
        kind,
        descriptions,
        *("1.2.6", 1, "1.2.6.1", 1, "maker", "model", "1", "1"),
    )
    for name in without:
        del segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0][name]
    segmentation.save_as(new_path(path))
    return new_path(path)


def rectangle(index, top, bottom, left, right):
    """A contour around the voxels `[index, top:bottom, left:right]`, as array indices."""
    corners = [(top, left), (top, right), (bottom, right), (bottom, left)]
    return np.array([(index, row - 0.5, column - 0.5) for row, column in corners])


def write_rtstruct(path, structures):
    """`structures` has a list of contours for each name. A contour of one point is a marker."""
    dataset = _dataset(RTStructureSetStorage, 99, ImplicitVRLittleEndian)
    dataset.update({"Modality": "RTSTRUCT", "StructureSetROISequence": [], "ROIContourSequence": []})
    for number, (name, contours) in enumerate(structures.items(), start=1):
        named = pydicom.Dataset()
        named.update({"ROINumber": number, "ROIName": name})
        dataset.StructureSetROISequence.append(named)
        drawn = pydicom.Dataset()
        drawn.update({"ReferencedROINumber": number, "ContourSequence": []})
        for indices in contours:
            contour = pydicom.Dataset()
            contour.ContourGeometricType = "CLOSED_PLANAR" if len(indices) > 1 else "POINT"
            contour.NumberOfContourPoints = len(indices)
            contour.ContourData = np.round((indices * SPACING)[:, ::-1] + ORIGIN, 6).ravel().tolist()
            drawn.ContourSequence.append(contour)
        dataset.ROIContourSequence.insert(0, drawn)
    dataset.save_as(new_path(path), enforce_file_format=True)
    return new_path(path)
