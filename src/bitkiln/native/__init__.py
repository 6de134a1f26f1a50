"""The fast engine: kernels as generated vector code."""

from bitkiln.native.engine import NativeEngine

__all__ = ["NativeEngine"]
