"""The first paper: from settings to episodes, features, a trained head and its scores."""
