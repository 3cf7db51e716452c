"""The files under an output folder: how they are written, what they hold and how they are read back."""
