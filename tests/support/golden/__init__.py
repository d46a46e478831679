"""Datasets, recipes and the digests pinned for them, which every engine and host must give.

A digest that changes means that users' runs no longer repeat across releases. The datasets are integer arithmetic,
stored without loss, so no library's version has a say in them.
"""
