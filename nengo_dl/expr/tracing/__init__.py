"""
Users' plain NumPy, as data.

``trace`` runs a copy of the code (``outside``) on stand-ins for arrays (``arrays``,
``library``), once for each way through it (``paths``). That records ``values``, which
``trials`` compares with the code. They hold while the ``guards`` do, and ``reach`` says
whether other code could break those.
"""
