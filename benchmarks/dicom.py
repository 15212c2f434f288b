"""A label map as a DICOM SEG or an RTSTRUCT, on an axial grid at the origin. Arrays and spacings are (z, y, x)."""

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from pydicom.uid import CTImageStorage, ImplicitVRLittleEndian, RTStructureSetStorage
from skimage.measure import find_contours

_UNKNOWN = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate")


def _dataset(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def _file(storage_class, number, **attributes):
    dataset = _dataset(SOPClassUID=storage_class, SOPInstanceUID=f"1.2.3.4.{number}", **attributes)
    dataset.update({"StudyInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.5", "StudyTime": ""})
    dataset.update(dict.fromkeys(_UNKNOWN, ""))
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def _ct_slice(index, shape, spacing):
    dataset = _file(CTImageStorage, index + 1, Modality="CT", SeriesInstanceUID="1.2.3.4")
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    dataset.ImagePositionPatient = [0, 0, index * spacing[0]]
    dataset.PixelSpacing = list(spacing[1:])
    dataset.SliceThickness = spacing[0]
    dataset.set_pixel_data(np.zeros(shape, np.int16), "MONOCHROME2", 16, generate_instance_uid=False)
    return dataset


def write_seg(path, labels, spacing):
    descriptions = [
        highdicom.seg.SegmentDescription(label, f"organ {label}", codes.SCT.Organ, codes.SCT.Liver, "MANUAL")
        for label in range(1, int(labels.max()) + 1)
    ]
    scan = [_ct_slice(index, labels.shape[1:], spacing) for index in range(len(labels))]
    series_and_device = ("1.2.6", 1, "1.2.6.1", 1, "maker", "model", "1", "1")
    path.parent.mkdir()
    highdicom.seg.Segmentation(scan, labels, "BINARY", descriptions, *series_and_device).save_as(path)


def _contours(mask, spacing):
    for index, plane in enumerate(mask):
        for outline in find_contours(plane, 0.5):
            points = np.insert(outline[:-1], 0, index, axis=1) * spacing
            data = points[:, ::-1].round(4).ravel().tolist()
            yield _dataset(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points), ContourData=data)


def write_rtstruct(path, labels, spacing):
    found = range(1, int(labels.max()) + 1)
    dataset = _file(RTStructureSetStorage, 0, Modality="RTSTRUCT")
    dataset.StructureSetROISequence = [_dataset(ROINumber=label, ROIName=f"organ {label}") for label in found]
    dataset.ROIContourSequence = [
        _dataset(ReferencedROINumber=label, ContourSequence=list(_contours(labels == label, spacing)))
        for label in found
    ]
    path.parent.mkdir()
    dataset.save_as(path, enforce_file_format=True)


def write_scan(path, values, spacing):
    image = sitk.GetImageFromArray(values)
    image.SetSpacing(spacing[::-1])
    path.parent.mkdir()
    sitk.WriteImage(image, path)
