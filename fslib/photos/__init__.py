"""Labelling people's own photos from a few examples. `fslib.notebook` exports the names in `__all__`."""

from fslib.photos.classifier import Classifier as Classifier
from fslib.photos.folders import classifier_for, label_photos, quality, suggest_photos
from fslib.photos.inputs import find_photos
from fslib.photos.outputs import write_predictions
from fslib.photos.review import Review, write_review

__all__ = ["Review", "classifier_for", "find_photos", "label_photos", "quality", "suggest_photos"]
__all__ += ["write_predictions", "write_review"]
