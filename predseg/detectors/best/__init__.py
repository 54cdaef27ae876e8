"""`best`: spectral contours of colour and DINOv2 features, fused with two distilled U-Nets."""
