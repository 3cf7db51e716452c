"""A labelled fit. `data` has its numbers, the other modules work from those, and `Fit` joins them."""
