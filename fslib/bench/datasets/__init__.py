"""From source files to prepared sets, and from class names to word vectors."""
