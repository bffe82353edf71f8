"""Labelling people's own photos from a few examples."""

from fslib.photos.classifier import Classifier
from fslib.photos.folders import classify_folder
from fslib.photos.outputs import write_predictions

__all__ = ["Classifier", "classify_folder", "write_predictions"]
