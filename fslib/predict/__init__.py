"""Labelling people's own photos from a few examples."""

from fslib.predict.classifier import Classifier
from fslib.predict.folders import classify_folder
from fslib.predict.outputs import write_predictions

__all__ = ["Classifier", "classify_folder", "write_predictions"]
