"""Hold the mathematics and the drawing that several shipped studies share."""
