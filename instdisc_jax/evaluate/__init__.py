"""Protocols that judge an encoder by what a classifier gets from it."""
