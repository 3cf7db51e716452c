"""Figures. They draw finished results and compute none."""
