"""The NurSpecialist paper's experiment, with the ablations and the sweep that it lacks."""
