"""Which case is in which set, and that a checkpoint keeps it there."""

import json
import random
from pathlib import Path

import pytest
import torch
from experiment_files import NAMES, callback, remove_case, run, write_cases

from seg_lightning_metrics import InputError, Report
from seg_lightning_metrics.experiment import FolderData


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_cases(tmp_path / "data")


def split_of(root, **arguments):
    return FolderData(str(root), [8, 8, 8], **arguments).split


def saved_split(version):
    return json.loads(Path(f"lightning_logs/version_{version}/split.json").read_text())


def test_the_default_split_is_that_of_the_first_release(root):
    names = list(NAMES)
    random.Random(0).shuffle(names)
    assert split_of(root) == {"val": sorted(names[:2]), "test": names[2:3], "train": sorted(names[3:])}


@pytest.mark.parametrize(("test_fraction", "held_out"), [(None, 0), (0.2, 2)])
def test_the_folds_validate_each_case_once(root, test_fraction, held_out):
    splits = [split_of(root, folds=3, fold=fold, test_fraction=test_fraction) for fold in range(3)]
    test = splits[0]["test"]
    assert len(test) == held_out
    assert sorted(test + [name for split in splits for name in split["val"]]) == NAMES
    for split in splits:
        assert split["test"] == test
        assert sorted(split["train"] + split["val"] + test) == NAMES


def test_the_splits_of_nnunet(root):
    splits = [{"train": NAMES[3:], "val": NAMES[:3]}, {"train": NAMES[:6], "val": NAMES[6:]}]
    Path("splits_final.json").write_text(json.dumps(splits))
    assert split_of(root, split_file="splits_final.json", fold=1) == splits[1] | {"test": []}


def test_a_decathlon_datalist(root):
    entries = [{"image": f"./imagesTr/{name}_0000.nii.gz", "label": f"./labelsTr/{name}.nii.gz"} for name in NAMES]

    def split(content, **arguments):
        Path("dataset.json").write_text(json.dumps(content))
        return split_of(root, datalist="dataset.json", **arguments)

    assert split({"training": entries, "test": ["./imagesTs/not_downloaded.nii.gz"]}) == split_of(root)
    listed = split({"training": entries[:5], "validation": entries[5:8], "test": entries[8:]})
    assert listed == {"train": NAMES[:5], "val": NAMES[5:8], "test": NAMES[8:]}
    with_folds = [entry | {"fold": number // 4} for number, entry in enumerate(entries)]
    assert split({"training": with_folds}, fold=1) == {"train": NAMES[:4] + NAMES[8:], "val": NAMES[4:8], "test": []}
    with pytest.raises(InputError, match="two cases with the file name 'case_00'"):
        split({"training": entries, "validation": entries[:1]})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 5}, "Set data.fold to a number from 0 to 4"),
        ({"folds": 5, "fold": 5}, "Set data.fold to a number from 0 to 4"),
        ({"folds": 11, "fold": 0}, "from 2 to 10"),
        ({"fold": 1}, "`fold` cannot apply"),
        ({"folds": 5, "fold": 0, "val_fraction": 0.3}, "`val_fraction` cannot apply"),
        ({"test_fraction": -0.1}, "from 0 to 1"),
        ({"split_file": "twice.json"}, "twice in one split: case_00"),
        ({"split_file": "unknown.json"}, "not in the data: other"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(root, arguments, message):
    Path("twice.json").write_text(json.dumps({"train": NAMES, "val": NAMES[:1]}))
    Path("unknown.json").write_text(json.dumps({"train": NAMES, "val": ["other"]}))
    with pytest.raises(InputError, match=message):
        split_of(root, **arguments)


@pytest.mark.slow
def test_a_checkpoint_keeps_its_split_when_the_folder_changes(root):
    data = {"test_fraction": 0.3}
    best = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/dice/mean", "mode": "max"}}
    assert run("fit", data=data, trainer={"callbacks": [callback(), best]}) == 0
    (checkpoint,) = Path("lightning_logs").rglob("*.ckpt")
    split = saved_split(0)
    assert split_of(root, split_file="lightning_logs/version_0/split.json") == split

    remove_case(root, split["train"][0])
    write_cases(root, ["new_case"])
    assert split_of(root, **data)["test"] != split["test"]
    with pytest.warns(UserWarning, match="not in the split, and are not used: new_case"):
        assert run("test", "--ckpt_path=best", data=data) == 0
    assert Report.load("lightning_logs/version_1/reports/test").results.cases == split["test"]

    remove_case(root, split["val"][0])
    with pytest.warns(UserWarning, match="no longer in the data"):
        assert run("validate", "--ckpt_path=last", data=data) == 0
    report = Report.load("lightning_logs/version_2/reports/val")
    assert report.results.cases == split["val"][1:]
    assert split["val"][0] in report.notes[0]

    assert run("fit", f"--ckpt_path={checkpoint}", data=data, trainer={"max_epochs": 2}) == 0
    assert saved_split(3) == split


@pytest.mark.slow
def test_training_cases_and_random_weights_are_never_scored(root, capsys):
    def error_of(*arguments, **settings):
        assert run(*arguments, **settings) == 2
        return capsys.readouterr().err.splitlines()[-1]

    for command in ("validate", "test", "predict"):
        assert "random weights" in error_of(command)
    assert "finds no checkpoint" in error_of("test", "--ckpt_path=last")
    assert run("validate", "--model.pretrained=true") == 0

    assert run("fit", data={"folds": 5, "fold": 0}) == 0
    (checkpoint,) = Path("lightning_logs").rglob("*.ckpt")
    assert "was trained on these cases" in error_of("validate", "--ckpt_path=best", data={"folds": 5, "fold": 1})
    assert run("fit", data={"folds": 5, "fold": 1}) == 0
    assert "Several runs have a best checkpoint" in error_of("validate", "--ckpt_path=best")

    content = torch.load(checkpoint, weights_only=True)
    del content["FolderData"]
    torch.save(content, checkpoint)
    with pytest.warns(UserWarning, match="does not record its split"):
        assert run("validate", f"--ckpt_path={checkpoint}") == 0
