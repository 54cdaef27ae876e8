"""`python -m benchmarks.drawings MODEL`: contours of line art, diagrams and screenshots.

These are rendered with OpenCV, independently of the synthetic line art that models are trained on.
"""

import argparse

import cv2
import numpy as np
from scipy import ndimage
from skimage.morphology import thin

from predseg.api import load_detector

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
FILLED = -1  # as a line width
TOLERANCE_PIXELS = 2


class Drawing:
    """An [H, W, 3] uint8 `image`, and the 1 px outlines of its shapes as [H, W] `ground_truth`."""

    def __init__(self, background=WHITE, shape=(321, 481)):
        self.image = np.full((*shape, 3), background, np.uint8)
        self.ground_truth = np.zeros(shape, np.uint8)

    def add(self, draw, *geometry, colour=BLACK, width=2, line_type=cv2.LINE_AA):
        """Add a shape with the OpenCV function `draw`, and return this drawing."""
        draw(self.image, *geometry, colour, width, line_type)
        draw(self.ground_truth, *geometry, 1, 1)
        return self


def draw_lines(width, colour=BLACK, background=WHITE, line_type=cv2.LINE_AA):
    drawing, style = Drawing(background), {"colour": colour, "width": width, "line_type": line_type}
    for endpoints in [(30, 40), (450, 40)], [(40, 70), (40, 300)], [(80, 290), (250, 80)]:
        drawing.add(cv2.line, *endpoints, **style)
    return drawing.add(cv2.circle, (350, 190), 80, **style)


def draw_filled_shapes():
    drawing = Drawing().add(cv2.circle, (120, 160), 80, width=FILLED)
    drawing.add(cv2.rectangle, (260, 40), (440, 150), colour=(220, 60, 40), width=FILLED)
    ellipse = (350, 240), (90, 40), 15, 0, 360
    return drawing.add(cv2.ellipse, *ellipse, colour=(250, 230, 90), width=FILLED)


def draw_flow_chart():
    drawing = Drawing()
    for x in 20, 180, 340:
        for y in 30, 200:
            corners = (x, y), (x + 110, y + 80)
            drawing.add(cv2.rectangle, *corners, colour=(205, 225, 250), width=FILLED)
            drawing.add(cv2.rectangle, *corners, colour=(30, 60, 120))
        drawing.add(cv2.line, (x + 55, 110), (x + 55, 200), width=1)
    return drawing


def draw_screenshot(scale):
    drawing = Drawing((243, 243, 243), (320 * scale, 480 * scale))

    def add_box(*corners, **style):
        drawing.add(cv2.rectangle, *(scale * np.reshape(corners, (2, 2))).tolist(), **style)

    add_box(-5, -5, 490, 28, colour=(40, 44, 52), width=FILLED)
    add_box(12, 44, 110, 305, colour=(220, 224, 232), width=FILLED)
    for y in 44, 134, 224:
        add_box(128, y, 465, y + 76, colour=WHITE, width=FILLED)
        add_box(128, y, 465, y + 76, colour=(190, 190, 190), width=1)
        add_box(390, y + 42, 450, y + 64, colour=(20, 110, 230), width=FILLED)
    return drawing


DRAWINGS = {
    **{f"{width} px lines": draw_lines(width) for width in (1, 2, 3)},
    "jagged lines": draw_lines(1, line_type=cv2.LINE_8),
    "chalk": draw_lines(2, WHITE, (20, 50, 30)),
    "filled shapes": draw_filled_shapes(),
    "flow chart": draw_flow_chart(),
    "screenshot": draw_screenshot(1),
    "1440 px screenshot": draw_screenshot(3),
}


def compute_matched_fraction(mask, reference_mask):
    """Return the fraction of the pixels in `mask` that are within 2 px of `reference_mask`."""
    return (ndimage.distance_transform_edt(~reference_mask)[mask] <= TOLERANCE_PIXELS).mean()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.drawings")
    parser.add_argument("model", help="A bundled model's name, or a weight file.")
    detector = load_detector(parser.parse_args().model)
    print("At strength 0.5 and within 2 px: precision, recall, and contours for each outline")
    screenshots = {f"{480 * scale} px screenshot": draw_screenshot(scale) for scale in (4, 8)}
    for name, drawing in (DRAWINGS | screenshots).items():
        prediction, ground_truth = detector.contours(drawing.image) >= 0.5, drawing.ground_truth > 0
        precision = compute_matched_fraction(prediction, ground_truth)
        recall = compute_matched_fraction(ground_truth, prediction)
        length_ratio = thin(prediction).sum() / thin(ground_truth).sum()
        print(f"{name:20}{precision:6.2f}{recall:6.2f}{length_ratio:6.1f}")


if __name__ == "__main__":
    main()
