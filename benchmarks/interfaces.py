"""`python -m benchmarks.interfaces`: whole commands, start-up included, and the Python API."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from benchmarks.inputs import copy_annotated_images, list_image_paths
from benchmarks.timing import measure_mean_seconds, run_command


def report_command(label: str, program: str, *arguments: object) -> None:
    """Run `program` from this Python environment, and print its time and peak memory."""
    seconds, megabytes = run_command(Path(sys.executable).with_name(program), *arguments)
    print(f"{label:40}{seconds:7.2f} s {megabytes:6.0f} MB", flush=True)


def report_commands(directory: Path) -> None:
    """Time each command, with its inputs and outputs in `directory`."""
    report_command("predseg --help", "predseg", "--help")
    report_command("snakemake -n, 72 models", "snakemake", "-n", "--config", "preset=cpu")
    for count in 1, 40:
        images, ground_truth = directory / f"images{count}", directory / f"ground_truth{count}"
        copy_annotated_images(count, images, ground_truth)
        for command in "contours", "segment", "ownership":
            options = "--out", directory / f"{command}{count}", "--jobs=1"
            report_command(f"{command}, {count} images", "predseg", command, images, *options)
        for producer, arguments in ("contours", ["score"]), ("segment", ["score", "--regions"]):
            label, maps = f"{' '.join(arguments)}, {count} images", directory / f"{producer}{count}"
            report_command(label, "predseg", *arguments, maps, ground_truth, "--jobs=1")
    options = "--out", directory / "model", "--jobs=1"
    report_command("train, 40 images", "predseg", "train", images, *options)
    large_image = directory / "large.jpg"
    Image.open(list_image_paths(1)[0]).resize((6000, 4000)).save(large_image)
    for arguments in ["contours", "--overlay"], ["segment", "--overlay"], ["ownership"]:
        label = f"{arguments[0]}, 24 megapixels"
        report_command(label, "predseg", *arguments, large_image, "--out", directory)


def report_api_calls() -> None:
    """Time each model on one image, after a warm-up call."""
    # Imported after the commands have run, as a child process inherits its parent's peak memory.
    from predseg.api import load_detector, load_tcnet, read_rgb

    functions: dict[str, Callable[..., object]] = {
        f"{model} contours": load_detector(model).contours
        for model in ("fast", "best", "predseg1-layer0")
    }
    functions |= {"fast regions": load_detector().regions}
    functions |= {f"{model} ownership": load_tcnet(model).predict for model in ("default", "best")}
    warm_up_case, *cases = ((read_rgb(path),) for path in list_image_paths(7))
    for label, function in functions.items():
        function(*warm_up_case)
        seconds = measure_mean_seconds(function, cases)
        print(f"{label + ', an image':40}{seconds:7.3f} s", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        report_commands(Path(directory))
    report_api_calls()


if __name__ == "__main__":
    main()
