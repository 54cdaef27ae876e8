"""Synthetic images with exact ground truth: scenes, line art and copy-paste augmentation."""
