"""The thin scikit-learn faces."""
