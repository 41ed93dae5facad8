"""Finds copies of pictures: proposes pairs, compares them, and decides what to keep."""
