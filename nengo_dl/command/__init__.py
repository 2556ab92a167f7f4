"""The ``nengo-dl`` command."""
