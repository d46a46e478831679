"""Drop-in replacements for the loaders of other projects. Each is a module of its own."""
