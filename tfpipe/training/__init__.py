"""What runs beside a model: `Resume` with its checkpoints, prediction, and the scores of predictions."""
