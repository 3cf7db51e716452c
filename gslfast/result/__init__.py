"""A labelled `Fit`, and what it can say of itself: cells, summaries, figures and its file."""
