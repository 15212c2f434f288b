"""Files in the log folder are whole, and earlier ones are kept, whatever the run is called."""

import errno
from pathlib import Path

import fsspec
import pytest
import scenes
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from seg_lightning_metrics import Report, SegmentationCallback
from seg_lightning_metrics.integrations.trackers.log_folder import save_text

NAMES = ["channels=[16,32]", "lr=*,wd=?", "unet::v2", "🫁" * 60]
REPORT_FILES = {"report.json", "report.html", "cases.csv", "summary.csv"}


def validate(root, name, cases, **options):
    """Returns the log folder."""
    options = {"metrics": "dice", "verbose": False, "figures_every": 0, "worst_cases": 0} | options
    logger = CSVLogger(root, name=name, version=0)
    logger.save = logger.finalize = lambda *status: None  # Lightning's own files are not the subject
    items = [item | {"case_id": f"scan[{index}]"} for index, item in enumerate(scenes.cases(cases))]
    trainer = Trainer(callbacks=[SegmentationCallback(**options)], **scenes.BARE | {"logger": logger})
    trainer.validate(scenes.Module(), DataLoader(items), verbose=False)
    return logger.log_dir


def files_under(folder):
    """By their paths within the folder."""
    system = fsspec.filesystem("memory" if folder.startswith("memory:") else "file")
    root = folder.removeprefix("memory://")
    return {file.removeprefix(f"{root}/"): system.cat_file(file) for file in system.find(root)}


@pytest.mark.filterwarnings("error:SegmentationCallback could not")
@pytest.mark.parametrize(
    ("protocol", "name"), [("", name) for name in NAMES] + [("memory://", name) for name in NAMES[:2]]
)
def test_any_name_of_a_run(tmp_path, protocol, name):
    root = f"{protocol}{tmp_path}"
    folder = validate(root, name, cases=2, metrics="lesion_dice", save_predictions=True)
    first = files_under(folder)
    validate(root, name, cases=1, save_predictions=True)
    second = files_under(folder)

    for file in (*REPORT_FILES, "objects.csv"):
        assert second[f"reports/earlier/1/val/{file}"] == first[f"reports/val/{file}"]
    assert {file.removeprefix("reports/val/") for file in second if file.startswith("reports/val/")} == REPORT_FILES
    assert b"scan[1]" in first["reports/val/cases.csv"] and b"scan[1]" not in second["reports/val/cases.csv"]
    assert second["predictions/val/.earlier/1/scan[0].nii.gz"] == first["predictions/val/scan[0].nii.gz"]
    assert "predictions/val/scan[0].nii.gz" in second
    assert len(files_under(root)) == len(second)


@pytest.mark.slow
def test_figures_of_a_run_with_brackets(tmp_path):
    folder = validate(str(tmp_path), NAMES[0], cases=2, figures_every=1)
    assert files_under(folder)["figures/val/step_0/spread.png"].startswith(b"\x89PNG")


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_an_earlier_text_is_kept(tmp_path, protocol):
    folder = f"{protocol}{tmp_path}/{NAMES[0]}"
    for text in ("first", "first", "second"):
        save_text(folder, "config.yaml", text)
    assert files_under(folder) == {"config.yaml": b"second", "config-1.yaml": b"first"}


@pytest.mark.parametrize("whole_files", range(2 * len(REPORT_FILES)))
def test_a_disk_that_fills_leaves_the_last_report_as_it_was(tmp_path, monkeypatch, whole_files):
    """It fills during the copy of the last report, or during the new one."""
    folder = validate(str(tmp_path), "run", cases=2)
    before = files_under(f"{folder}/reports/val")
    write = Path.write_bytes
    written = []

    def write_until_full(path, content):
        if path.is_relative_to(tmp_path):
            written.append(path)
        if len(written) > whole_files:
            write(path, content[:20])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    with pytest.warns(UserWarning, match="could not save its report.*No space"):
        validate(str(tmp_path), "run", cases=1)
    assert files_under(f"{folder}/reports/val") == before
    assert files_under(f"{folder}/reports/earlier/1/val") in ({}, before)
    assert Report.load(f"{folder}/reports/val").scalars["cases"] == 2
