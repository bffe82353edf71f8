"""Labelling people's own photos from a few examples."""

from fslib.photos.classifier import Classifier

__all__ = ["Classifier"]
