"""Using a trained surrogate: predictions, sensitivities and export."""
