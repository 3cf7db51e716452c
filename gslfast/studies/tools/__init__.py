"""Mathematics and drawing that several shipped studies share."""
