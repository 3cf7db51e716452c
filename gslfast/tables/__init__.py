"""Tables of counts: the labelled `Table`, and readers for the files that people keep them in."""
