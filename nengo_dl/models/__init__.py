"""
The equations of neuron types, each written once, and users' registered kernels.

Importing a family's file defines its types. They are the equations of
``nengo.neurons`` and of the sources that each names, and never their code.
"""

from nengo_dl.models import (  # noqa: F401
    izhikevich,
    lif,
    loihi,
    nir,
    rectified,
    sigmoidal,
    wrappers,
)
from nengo_dl.models.definition import (
    Defined,
    Dynamics,
    NeuronModel,
    chip_form,
    model_of,
)

__all__ = ["Defined", "Dynamics", "NeuronModel", "chip_form", "model_of"]
