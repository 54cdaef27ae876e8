"""`fast`: a small U-Net distilled from `best`, and its ONNX export."""
