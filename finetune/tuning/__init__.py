"""The search for settings, through Optuna."""
