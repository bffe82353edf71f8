"""Labelling people's own photos from a few examples."""

from fslib.photos.classifier import Classifier
from fslib.photos.outputs import write_predictions

__all__ = ["Classifier", "write_predictions"]
