"""TcNet for natural images: `best` on DINOv2, and the small `default` distilled from it."""
