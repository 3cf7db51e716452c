"""The paper's statements, a study each."""
