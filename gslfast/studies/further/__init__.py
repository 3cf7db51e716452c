"""Study questions that go beyond the paper."""
