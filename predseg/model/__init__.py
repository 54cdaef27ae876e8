"""The switched field, its two losses, the feature networks, the backbones and weight files."""
