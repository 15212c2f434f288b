"""Classes and options from text files."""

from pathlib import Path

import pytest

from seg_lightning_metrics import InputError
from seg_lightning_metrics.files.option_files import read_classes, read_settings
from seg_lightning_metrics.files.scoring.numbering import parse_labels


def classes_of(text, name="labels.txt"):
    Path(name).write_bytes(text.encode())
    return read_classes(Path(name))


@pytest.mark.parametrize(
    "text",
    [
        '# ITK-SnAP\n  0  0 0 0  0 0 0  "background"\n  1  255 0 0  0.5 1 1  "left lung"\n  2  0 9 0  1 1 1  "T12"\n',
        "# Color table file\n0 background 0 0 0 0\n1 left lung 221 130 101 255\n2 T12 1 2 3 255\n",
        "LabelValue,Name,Color_R\n0,background,0\n1,left lung,9\n2,T12,9\n",
        "label,name\n0,background\n1,left lung\n2,T12\n",
        '\ufeffOur labels\r\n\r\nName; Label ID ;\r\nbackground;0;\r\n;;\r\n"left lung";1.0;\r\nT12;2;\r\n',
        "id\tlabel\n0\tbackground\n1\tleft lung\n2\tT12\n",
        "0,background\n1,left lung\n2,T12\n",
        "0 background\n1 left lung\n2 T12\n",
        "background: 0\nleft lung: 1\nT12: 2\n",
        "background\nleft lung\nT12\n\n",
        "background, left lung, T12",
    ],
)
def test_each_kind_of_list_gives_the_same_classes(text):
    assert classes_of(text) == {"background": 0, "left lung": 1, "T12": 2}


@pytest.mark.parametrize("header", ["label,name\n", ""])
def test_labels_may_have_an_exponent(header):
    text = "0E+00,background\n1.000000e+00,liver\n1.2E+01,spleen\n"
    assert classes_of(header + text) == {"background": 0, "liver": 1, "spleen": 12}


def test_mapped_labels_may_be_text_or_whole_floats():
    assert parse_labels({"3": 1.0, 10.0: "20"}) == {3: 1, 10: 20}
    with pytest.raises(InputError, match="whole numbers"):
        parse_labels({3: 1.5})


def test_names_stay_text():
    assert classes_of("label,name\n1,NA\n2,007\n3,no\n4,肝\n") == {"NA": 1, "007": 2, "no": 3, "肝": 4}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("liver\nspleen\n", "could be label 0 or label 1"),
        ("background\nliver\n\nspleen\n", "line 3: a gap"),
        ("label,name\n1,liver\n1,spleen\n", "line 3.*repeats"),
        ("label,name\n1,liver\n2,Liver\n", "line 3.*repeats"),
        ("label,name\n1,liver\n1.5,spleen\n", "line 3.*'1.5'"),
        ("label,name\n1,kidney, left\n", "line 2: there are more cells"),
        ('label,name\n1,"liver\n2,spleen\n', "quote"),
        ("id,label,name\n0,1,liver\n1,2,spleen\n", "could be in the columns"),
        ("label,name\n1,liver\n#N/A,spleen\n", "line 3"),
        ("label,name\n1.000,liver\n2,spleen\n", "line 2"),
        ("label,name\n1.23E+03,liver\n", "line 2.*rounded"),
        ("1E+00,liver\n1.5E+00,spleen\n", "line 2.*not whole"),
        ("1 liver\nspleen\n", "line 2"),
        ("# nothing\n", "holds no classes"),
    ],
)
def test_an_unclear_list_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        classes_of(text)


def test_a_list_must_be_utf_8():
    Path("labels.csv").write_text("label,name\n1,liver\n", "utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_classes(Path("labels.csv"))


def exploding_aliases():
    text = "&a0 [1,1,1,1,1,1,1,1,1,1]"
    for level in range(1, 9):
        text = f"&a{level} [{text}" + f",*a{level - 1}" * 9 + "]"
    return text


@pytest.mark.parametrize(
    ("value", "words"),
    [(exploding_aliases(), "aliases repeat"), ("&a [*a]", "contains itself"), ("[" * 2000, "deeply"), ("[1", "line 1")],
    ids=["exploding", "circular", "deep", "unclosed"],
)
def test_bad_yaml_gives_one_line(value, words):
    Path("a.yaml").write_text(f"spacing: {value}")
    with pytest.raises(InputError, match=words) as caught:
        read_settings(Path("a.yaml"))
    assert "\n" not in str(caught.value)


def test_ordinary_aliases_work():
    assert classes_of("core: &core [1, 3]\nsame: *core\n", "a.yaml") == {"core": [1, 3], "same": [1, 3]}
