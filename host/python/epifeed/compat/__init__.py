"""Drop-in replacements for the loaders of other projects. Each is a module of its own.

Their datasets can be pickled. Like an `epifeed.Dataset`, a pickled one refuses data that has changed meanwhile, but it
may check only at its first item, so that a worker's error reaches the training loop.
"""
