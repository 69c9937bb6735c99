"""Running variants on prompts: comparisons, diagnoses and calibration."""
