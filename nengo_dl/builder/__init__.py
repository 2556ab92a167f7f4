"""Nengo's builder, which turns a network into operators."""

from nengo_dl.builder.build import build_model

__all__ = ["build_model"]
