"""The package's metadata."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
ABOUT = runpy.run_path(str(ROOT / "nengo_dl" / "version.py"))

FEATURES = {
    "plots": ["matplotlib>=3.9"],
    "tensorboard": ["tensorboard>=2.20"],
    "litert": ["ai-edge-litert>=2.4.1"],
    "onnx": ["onnx>=1.17", "onnxruntime>=1.21.1", "tf2onnx>=1.17"],
    "loihi": ["nengo-loihi>=1.1.0"],
    "dask": ["distributed>=2024.1"],
    "nir": ["nir>=1.0.8"],
}
EXAMPLES = [
    *(package for packages in FEATURES.values() for package in packages),
    "ipykernel>=6.29",
    "mlxtend>=0.23",
    "nbclient>=0.10",
    "nengo-spa>=2.0",
    "pyts>=0.13",
]
EXTRAS = {
    **FEATURES,
    "iree": ["iree-base-compiler>=3.14", "iree-base-runtime>=3.14"],
    "jax": ["jax>=0.10.2"],
    "gpu": ["tensorflow[and-cuda]"],
    "docs": [*EXAMPLES, "furo", "myst-nb>=1.1", "sphinx>=8"],
    "tests": [
        *EXAMPLES,
        "pytest>=8,<9",  # Nengo's plugin stops pytest 9 from starting
        "pytest-xdist>=3.5",
        # Nengo's own suite needs the rest.
        "pytest-allclose>=1.0",
        "pytest-plt>=1.1.1",
        "pytest-rng>=1.0",
        "setuptools>=70,<81",
    ],
    "lint": ["import-linter>=2.18", "mypy>=2.5,<2.6", "ruff>=0.17,<0.18"],
}

setup(
    name=ABOUT["name"],
    version=ABOUT["version"],
    description="Simulate Nengo networks fast, train them with Keras and deploy them",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    author="The nengo_dl developers",
    license="MIT",
    packages=find_packages(include=["nengo_dl*"]),
    # This puts an editable installation on sys.path. An import hook would lose to any
    # folder that an earlier installation has left in site-packages.
    package_dir={"": "."},
    package_data={"": ["data/*", "data/*/*", "*.ini"]},
    python_requires=">=3.11",
    install_requires=[
        "cloudpickle>=3.0",
        "keras>=3.16",
        "nengo>=4.1",
        "llvmlite>=0.45",
        "loky>=3.4",
        "numpy>=2.0",
        "progressbar2>=4.4",
        "psutil>=5.9",
        "rich>=13.0",
        "scipy>=1.13",
        "tensorflow>=2.20",
        "threadpoolctl>=3.5",
        "wrapt>=1.15",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": ["nengo-dl = nengo_dl.command.main:main"],
        "nengo.backends": ["dl = nengo_dl:Simulator"],
    },
    classifiers=[
        "Framework :: Nengo",
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
    ],
)
