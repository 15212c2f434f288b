"""Runs the real trackers offline, and reads back what they stored."""

import inspect
import io
import json
import re
import zipfile

import fsspec
import lightning.pytorch as L
import numpy as np
import pandas as pd
import pytest
import scenes
from lightning.pytorch import loggers
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.custom_scalar.layout_pb2 import Layout
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.data import DataLoader

from seg_lightning_metrics import SegmentationCallback
from seg_lightning_metrics.integrations.trackers.class_charts import write_class_charts

CLASSES = ["background", "肝", "=a/b"]
KEYS = ["肝", "=a_b"]
FIGURES = {"history", "spread", "roc", "pr", "reliability", "dice_threshold", "confusion", "worst_cases"}
STEPS = [4, 9, 14]
DRAWN = [9, 14]  # the steps that have figures
EXPECTED = scenes.expected(scenes.cases(), classes=CLASSES)
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trackers")]


def fit(folder, logger):
    callback = SegmentationCallback(classes=CLASSES, figures_every=2)
    best = L.callbacks.ModelCheckpoint(monitor="val/dice/肝")
    trainer = L.Trainer(
        logger=logger, callbacks=[callback, best], max_epochs=3, default_root_dir=folder, **scenes.QUIET
    )
    trainer.fit(scenes.Module(), *[DataLoader(scenes.cases())] * 2)
    return trainer


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """One run, with every tracker at once."""
    import wandb

    folder = tmp_path_factory.mktemp("trackers")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
            patch.setenv(name, str(folder / "wandb-home"))
        # Offline through COMET_START_ONLINE, because with online=False Lightning has Comet store nothing.
        is_old = "save_dir" in inspect.signature(loggers.CometLogger).parameters  # as in Lightning 2.2
        place = (
            {"save_dir": str(folder / "comet"), "offline": True}
            if is_old
            else {"offline_directory": str(folder / "comet")}
        )
        comet = loggers.CometLogger(
            **place,
            log_env_details=False,
            log_code=False,
            log_git_metadata=False,
            log_git_patch=False,
        )
        every = [
            loggers.TensorBoardLogger(folder, "tensorboard"),
            loggers.CSVLogger(folder, "csv"),
            loggers.WandbLogger(save_dir=folder, offline=True),
            loggers.MLFlowLogger(
                tracking_uri=f"sqlite:///{folder}/mlflow.db", artifact_location=str(folder / "mlflow")
            ),
            comet,
        ]
        experiment = comet.experiment  # after `fit`, the logger of Lightning 2.2 would start another
        fit(folder, every)
        wandb.finish()
        experiment.end()
    return folder


def test_tensorboard(logs):
    events = EventAccumulator(
        str(logs / "tensorboard/version_0"), {"images": 0, "tensors": 0, "histograms": 0}
    ).Reload()
    for key, value in EXPECTED.scalars.items():
        assert [(event.step, event.value) for event in events.Scalars(f"val/{key}")] == [
            (step, pytest.approx(value)) for step in STEPS
        ]
    for name in FIGURES:
        assert [event.step for event in events.Images(f"val/figures/{name}")] == DRAWN
    for key in KEYS:
        curves = events.Tensors(f"val/pr/{key}")
        assert [event.step for event in curves] == DRAWN
        tp, _, _, fn, *_ = make_ndarray(curves[0].tensor_proto)
        assert tp[0] + fn[0] == EXPECTED.results.counts.reference[:, KEYS.index(key)].sum()
    assert events.Histograms("val/spread/dice")[0].histogram_value.num == 10
    assert "| 4 | 肝 |" in make_ndarray(events.Tensors("val/tables/cases/text_summary")[0].tensor_proto)[0].decode()
    (layout,) = events.Tensors("custom_scalars__config__")
    charts = Layout.FromString(layout.tensor_proto.string_val[0]).category[0].chart
    assert re.match(charts[0].multiline.tag[0], "by_class/val/dice")
    tags = [tag for kind in ("scalars", "images", "tensors", "histograms") for tag in events.Tags()[kind]]
    assert not [tag for tag in tags for other in tags if other.startswith(f"{tag}/")]


def test_tensorboard_has_a_run_and_so_a_colour_for_each_class(logs):
    runs = {
        run.name: EventAccumulator(str(run)).Reload() for run in (logs / "tensorboard/version_0/by_class").iterdir()
    }
    assert runs.keys() == {"mean", *KEYS}
    for key, events in runs.items():
        for metric in EXPECTED.metrics:
            assert [(event.step, event.value) for event in events.Scalars(f"by_class/val/{metric}")] == [
                (step, pytest.approx(EXPECTED.scalars[f"{metric}/{key}"])) for step in STEPS
            ]


def test_the_runs_of_classes_stay_in_a_remote_log_folder_whatever_their_names(tmp_path):
    names = ["mean", "..", "a:b", "a%3Ab", "x" * 300]
    for step in (1, 2):
        write_class_charts(f"memory://{tmp_path}", {f"val/dice/{name}": step / 4 for name in names}, step)
    fsspec.filesystem("memory").get(f"{tmp_path}/by_class", str(tmp_path / "copy"), recursive=True)
    runs = [EventAccumulator(str(run)).Reload() for run in (tmp_path / "copy").iterdir()]
    values = [[event.value for event in run.Scalars("by_class/val/dice")] for run in runs]
    assert values == [[0.25, 0.5]] * len(names)


def test_the_saved_page_names_the_run(logs):
    page = (logs / "tensorboard/version_0/reports/val/report.html").read_text("utf-8")
    assert "<h1>Segmentation report: tensorboard, version_0, val</h1>" in page


def test_csv(logs):
    folder = logs / "csv/version_0"
    assert pd.read_csv(folder / "metrics.csv").dropna(subset="val/dice/肝")["step"].tolist() == STEPS
    for step in DRAWN:
        assert {path.stem for path in (folder / f"figures/val/step_{step}").glob("*.png")} == FIGURES
        assert pd.read_csv(folder / f"figures/val/step_{step}/cases.csv")["dice"].tolist() == pytest.approx(
            EXPECTED.cases["dice"]
        )


def records_in(data):
    """W&B's file has LevelDB's log format: pieces with headers of 7 bytes, in blocks of 32 KiB."""
    position = 7
    record = b""
    while position + 7 < len(data):
        left_in_block = -position % 32768
        if left_in_block < 7:
            position += left_in_block
        size = int.from_bytes(data[position + 4 : position + 6], "little")
        ends_record = data[position + 6] in (1, 4)
        record += data[position + 7 : position + 7 + size]
        position += 7 + size
        if ends_record:
            yield record
            record = b""


def test_wandb(logs):
    from wandb.proto.wandb_internal_pb2 import Record

    (run,) = (logs / "wandb").glob("offline-run-*")
    rows = []
    for record in records_in(next(run.glob("*.wandb")).read_bytes()):
        items = Record.FromString(record).history.item
        rows.append({".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items})
    assert [(row["trainer/global_step"], row["val/dice/肝"]) for row in rows if "val/dice/肝" in row] == [
        (step, EXPECTED.scalars["dice/肝"]) for step in STEPS
    ]
    drawn = [row for row in rows if "val/figures/roc.path" in row]
    assert [row["trainer/global_step"] for row in drawn] == DRAWN
    assert all(Image.open(run / "files" / drawn[0][f"val/figures/{name}.path"]).width > 300 for name in FIGURES)
    table = json.loads((run / "files" / drawn[0]["val/tables/cases.path"]).read_text())
    assert table["data"] == EXPECTED.cases.values.tolist()


def test_mlflow(logs):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{logs}/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("lightning_logs").experiment_id])
    for key, name in (("u809d", "肝"), ("_a_b", "=a_b")):
        history = client.get_metric_history(run.info.run_id, f"val/dice/{key}")
        assert [(point.step, point.value) for point in history] == [
            (step, EXPECTED.scalars[f"dice/{name}"]) for step in STEPS
        ]
    images = [path.name for path in (logs / "mlflow").rglob("*.png")]
    assert all(
        any(re.search(rf"figures.{name}.step.{step}\D", image) for image in images)
        for name in FIGURES
        for step in DRAWN
    )
    tables = [json.loads(path.read_text()) for path in (logs / "mlflow").rglob("cases/step_*.json")]
    assert [len(table["data"]) for table in tables] == [10, 10]


def test_comet(logs):
    with zipfile.ZipFile(next((logs / "comet").glob("*.zip"))) as archive:
        messages = [json.loads(line)["payload"] for line in archive.read("messages.json").splitlines()]
        points = [
            message["metric"]
            for message in messages
            if (message.get("metric") or {}).get("metricName") == "val/dice/肝"
        ]
        assert [(point["step"], point["metricValue"]) for point in points] == [
            (step, EXPECTED.scalars["dice/肝"]) for step in STEPS
        ]
        uploads = [
            (message["additional_params"], message["file_path"])
            for message in messages
            if "additional_params" in message
        ]
        images = {(details["figName"], details["step"]): file for details, file in uploads if details.get("figName")}
        assert images.keys() == {(f"val/figures/{name}", step) for name in FIGURES for step in DRAWN}
        tables = {
            details["step"]: file for details, file in uploads if details.get("fileName") == "val_tables_cases.csv"
        }
        assert list(tables) == DRAWN
        assert pd.read_csv(io.BytesIO(archive.read(tables[9])))["class"][:2].tolist() == ["肝", "'=a/b"]
        drawn_once = Image.open(logs / "csv/version_0/figures/val/step_9/roc.png")
        assert np.array_equal(Image.open(io.BytesIO(archive.read(images["val/figures/roc", 9]))), drawn_once)


def test_validate_sends_the_figures_of_detection_and_the_runs_of_classes(tmp_path):
    callback = SegmentationCallback(classes=CLASSES, metrics="froc instance_f1", match_iou=0.1)
    logger = loggers.TensorBoardLogger(tmp_path)
    L.Trainer(logger=logger, callbacks=[callback], **scenes.QUIET).validate(scenes.Module(), DataLoader(scenes.cases()))
    images = EventAccumulator(logger.log_dir).Reload().Tags()["images"]
    assert {f"val/figures/{name}" for name in ("sensitivity_by_size", "froc", "lesion_pr")} < set(images)
    (event,) = EventAccumulator(f"{logger.log_dir}/by_class/肝").Reload().Scalars("by_class/val/froc")
    assert event.value == pytest.approx(callback.report.scalars["froc/肝"])


def test_a_failing_tracker_gives_only_a_warning(tmp_path):
    broken = loggers.CSVLogger(tmp_path, "broken", 0)
    working = loggers.CSVLogger(tmp_path, "working", 0)
    (tmp_path / "broken/version_0").mkdir(parents=True)
    (tmp_path / "broken/version_0/figures").touch()
    with pytest.warns(UserWarning, match="could not write to CSVLogger"):
        assert fit(tmp_path, [broken, working]).current_epoch == 3
    assert (tmp_path / "working/version_0/figures/val/step_14/roc.png").exists()
