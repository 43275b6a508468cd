"""Pictures of samples, decoded again by Pillow."""

import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from dlmagic.introspect import drawing, layout
from dlmagic.introspect.drawing.aids import Aids
from dlmagic.introspect.walk import Walk

PHOTO = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)


def draw(sample, **held):
    return drawing.draw(layout.flatten(sample), 32, Aids(Walk({"dataset": SimpleNamespace(**held)})))


def pixels(drawn):
    return np.array(Image.open(io.BytesIO(base64.b64decode(drawn.png)))).astype(int)


@pytest.mark.parametrize("sample", [PHOTO, Image.fromarray(PHOTO), PHOTO.transpose(2, 0, 1) / 255])
def test_an_image_keeps_its_colours_in_any_layout(sample):
    (drawn,) = draw(sample)
    assert (pixels(drawn) == PHOTO).all() and not drawn.caption


def test_a_normalisation_is_undone_if_it_is_known_and_else_the_values_are_stretched():
    mean, std = [0.4, 0.5, 0.6], [0.1, 0.2, 0.3]
    sample = ((PHOTO / 255 - mean) / std).transpose(2, 0, 1)
    before = sample.copy()
    (undone,), (stretched,) = draw(sample, mean=mean, std=std), draw(sample)
    assert undone.caption == "normalisation undone for display" and (pixels(undone) == PHOTO).all()
    assert stretched.caption == "values stretched for display" and (sample == before).all()


def test_half_a_normalisation_is_not_called_a_whole_one():
    (drawn,) = draw(PHOTO / 255 - 0.45, mean=0.45, std=0.25)
    assert drawn.caption == "mean added back for display" and (pixels(drawn) == PHOTO).all()


def test_a_mask_tints_only_what_it_marks():
    mask = np.zeros((32, 32), np.int64)
    mask[4:9, 10:20] = 2
    (drawn,) = draw({"mask": mask, "image": PHOTO})
    assert ((pixels(drawn) != PHOTO).any(axis=2) == (mask > 0)).all() and "as a mask" in drawn.caption


@pytest.mark.parametrize(
    ("box", "name"), [([16, 8, 31, 24], "xyxy"), ([16, 8, 15, 16], "xywh"), ([0.734, 0.5, 0.47, 0.5], "cxcywh")]
)
def test_boxes_are_read_in_the_format_that_fits(box, name):
    (drawn,) = draw((np.zeros_like(PHOTO), {"boxes": np.array([box])}))
    rows, columns = np.nonzero(pixels(drawn).any(axis=2))
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx([16, 8, 30, 23], abs=1)
    assert f"{name} boxes" in drawn.caption


def test_a_volume_is_its_middle_slice():
    volume = np.zeros((1, 9, 32, 32), np.float32)
    volume[0, 4] = PHOTO[..., 0] / 255
    (drawn,) = draw(volume)
    assert (pixels(drawn)[..., 0] == PHOTO[..., 0]).all() and drawn.caption == "middle slice of 9"


def test_a_signal_is_a_line_that_loses_no_spike():
    signal = np.zeros(16_000, np.float32)
    signal[4_001] = 1
    (drawn,) = draw(signal)
    assert np.nonzero(pixels(drawn)[2, :, 3])[0].tolist() == [16]


def test_token_ids_are_text_only_with_a_vocabulary():
    sample = {"ids": np.array([2, 0, 1]), "attention_mask": np.array([0, 1, 2])}
    assert [each.text for each in draw(sample, vocab={"cat": 0, "sat": 1, "the": 2})] == ["the cat sat"]
    assert not draw(sample)


@given(
    st.lists(
        arrays.arrays(
            st.sampled_from(["uint8", "int16", "int64", "float16", "float64", "bool", "complex64"]),
            st.lists(st.sampled_from([0, 1, 3, 4, 7, 70]), max_size=4).map(tuple).filter(lambda s: np.prod(s) < 4e4),
        ),
        max_size=3,
    )
)
def test_any_arrays_give_valid_pictures_or_none_and_stay_as_they_were(sample):
    before = [each.tobytes() for each in sample]
    assert all(0 < max(pixels(drawn).shape[:2]) <= 64 for drawn in draw(sample))
    assert [each.tobytes() for each in sample] == before
