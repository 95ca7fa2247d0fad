"""A trained model in use: `Predictor`, its evaluation, its exports and the files that it writes."""
