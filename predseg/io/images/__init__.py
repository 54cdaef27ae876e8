"""Finding, decoding and encoding images. Only `conversion` imports torch."""
