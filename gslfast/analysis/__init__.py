"""What is done with a fit: choosing k, uncertainty, predictions, summaries and files."""
