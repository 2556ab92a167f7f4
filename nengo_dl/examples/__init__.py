"""Models to try the ``nengo-dl`` command on."""
