"""Newton's method for a dense table under any terms and any ties among the scores."""
