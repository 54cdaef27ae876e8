"""`python -m benchmarks.granularity MODEL FILE`: draw one image at four granularities."""

import argparse

from matplotlib.figure import Figure
from skimage import data

from predseg.api import load_detector
from predseg.detectors.bundled import DEFAULT_GRANULARITY

GRANULARITIES = 0, DEFAULT_GRANULARITY, 0.6, 1


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.granularity")
    parser.add_argument("model", help="A bundled model's name, or a weight file.")
    parser.add_argument("output_path", help="The image file to write.")
    options = parser.parse_args()
    image = data.astronaut()[:400, 20:380]
    figure = Figure(figsize=(18.4, 4.6), layout="constrained")
    image_axes, *contour_axes = figure.subplots(1, 5, subplot_kw={"xticks": [], "yticks": []})
    image_axes.imshow(image)
    for axes, granularity in zip(contour_axes, GRANULARITIES, strict=True):
        contours = load_detector(options.model, granularity=granularity).contours(image)
        axes.imshow(contours, cmap="gray_r", vmin=0.1, vmax=0.8)
        axes.set_title(f"--granularity {granularity:g}", fontsize=18)
    figure.savefig(options.output_path)


if __name__ == "__main__":
    main()
