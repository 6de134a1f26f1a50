"""Taking a trained model elsewhere: predictions, files for other tools, and scikit-learn."""
