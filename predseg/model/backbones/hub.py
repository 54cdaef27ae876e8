"""Downloading a backbone's files from the Hugging Face Hub."""

from pathlib import Path

from predseg.errors import PredsegError

MISSING_EXTRA_MESSAGE = (
    "The model best requires optional dependencies. Install them with: pip install '.[best]'"
)


def fetch_backbone(name: str, revision: str) -> Path:
    """Return the directory that contains a backbone's configuration and weights.

    `name` is a local directory, or a repository whose `revision` is downloaded to the Hub's cache.
    """
    if Path(name).is_dir():
        return Path(name)
    try:
        from huggingface_hub import snapshot_download
    except ImportError as error:
        raise PredsegError(MISSING_EXTRA_MESSAGE) from error
    file_patterns = ["config.json", "*.safetensors"]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=file_patterns))
    except Exception as error:  # the exception types vary with huggingface_hub's HTTP library
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise PredsegError(
            f"The backbone {name} cannot be fetched from huggingface.co ({cause}). Check the "
            "network connection and any proxy. If the backbone is already cached, set "
            "HF_HUB_OFFLINE=1."
        ) from error
