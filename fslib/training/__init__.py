"""Training, as plain functions. Each changes its networks in place, on their device, and calls `fit`."""

from fslib.training.episodic import train_end_to_end, train_head, with_word_noise
from fslib.training.loop import fit
from fslib.training.pretraining import pretrain
from fslib.training.semi_supervised import train_scuttle

__all__ = ["pretrain", "train_head", "train_end_to_end", "train_scuttle", "fit", "with_word_noise"]
