"""Pictures and descriptions of a model, made from summaries."""
