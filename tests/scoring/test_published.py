"""Reading published precision–recall curves."""

import pytest

from predseg.errors import InputError
from predseg.scoring.published import read_curve

CURVE_TEXT = "0.9 0.5 0.642857\n0.75 0.75 0.75\n0.4 0.9 0.553846\n"
CURVE_VARIANTS = {
    "bom-and-crlf": "\ufeff" + CURVE_TEXT.replace("\n", "\r\n"),
    "commas": CURVE_TEXT.replace(" ", ", ") + "\n\n",
    "semicolons-and-quotes": CURVE_TEXT.replace(" ", ";").replace("0.9", '"0.9"'),
    "comment-and-tabs": "% R P F\n" + CURVE_TEXT.replace(" ", "\t"),
    "thresholds": "".join(f"{n / 4} {line}\n" for n, line in enumerate(CURVE_TEXT.splitlines(), 1)),
}


@pytest.mark.parametrize("variant", CURVE_VARIANTS)
def test_curve_is_read_in_common_text_formats(variant, tmp_path):
    (tmp_path / "curve.txt").write_bytes(CURVE_VARIANTS[variant].encode())
    curve = read_curve(tmp_path / "curve.txt")
    assert curve.recall.tolist() == [0.9, 0.75, 0.4]
    assert curve.precision.tolist() == [0.5, 0.75, 0.9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5 0.5", "has 2 columns, but needs the columns"),
        ("#DIV/0! 0.5 0.5\n" + CURVE_TEXT, "'#DIV/0!'"),
        ("90 50 64", "0–1, not 90"),
        ("0.3 0.9 0.5", "not the F-measure"),
        ("R P F\n" + CURVE_TEXT, "'R'"),
    ],
)
def test_invalid_curve_is_rejected(text, message, tmp_path):
    (tmp_path / "curve.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_curve(tmp_path / "curve.txt")
