"""A seeded run of every fault at once, with each answer checked against the one right answer."""
