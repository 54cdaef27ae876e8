"""The paper's feature networks (section 3), and the U-Net.

A feature network is any module that maps [B, 3, H, W] images in 0–1 to one [B, C, h, w] feature
map or a list of them. An optional method `truncate(depth)` removes the layers after the first
`depth`, so that a detector neither stores nor computes them.
"""
