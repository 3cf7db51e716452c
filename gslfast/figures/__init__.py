"""Draw figures of finished results. Nothing here computes a result."""
