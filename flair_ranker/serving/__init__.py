"""Uses a trained model: to predict, to evaluate, to export."""
