"""Labelling people's own photos from a few examples."""

from fslib.predict.classifier import Classifier, Hedged, classify_folder, write_predictions

__all__ = ["Classifier", "Hedged", "classify_folder", "write_predictions"]
