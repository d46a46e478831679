"""Writers of small datasets for the tests, each through its format's own tools."""
