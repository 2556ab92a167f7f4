"""File formats: parameters by name, and built operators for ``.keras`` files."""
