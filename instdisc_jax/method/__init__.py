"""The method as pure functions of arrays and plain values."""
