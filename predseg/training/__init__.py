"""The training loop, self-supervised and supervised trainers, distillation and data loading."""
